// The CUDA back end's own sources, run by the emulator. None of this is a result from a GPU.

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/emulator.h"
#include "kernels/cuda/runtime.h"
#include "kernels/plan/explainer.h"
#include "kernels/testing/engine_suite.h"
#include "kernels/testing/random_models.h"

namespace understory::cuda {
namespace {

using ::testing::ElementsAreArray;

// Small passes fill their buffers, so AddressSanitizer sees a step past the end.
absl::StatusOr<Device> OpenSmall() { return OpenDevice({.streams = 2, .most_rows = 64}); }

class CudaOnHost : public ::testing::Test {
 protected:
  ~CudaOnHost() override {
    emulator::FailCall(-1);
    emulator::RunBackwards(false);
    emulator::CorruptResults(false);
  }

  Random random_{1};
  const Model model_ = RandomTrees(random_, {.features = 6, .trees = 30, .depth = 6, .outputs = 2});
  const std::shared_ptr<const Plan> plan_ = Must(Plan::Compile(model_));
  const Rows rows_ = RandomRows(random_, model_, 100);
};

TEST_F(CudaOnHost, GivesTheSameBitsBackwards) {
  const auto engine = Must(Must(OpenSmall()).load(plan_));
  const Results forwards = Must(engine->Run({Task::kExplain}, rows_));
  emulator::RunBackwards(true);
  const Results backwards = Must(engine->Run({Task::kExplain}, rows_));
  EXPECT_THAT(backwards.margins.span(), ElementsAreArray(forwards.margins.span()));
  EXPECT_THAT(backwards.contributions.span(), ElementsAreArray(forwards.contributions.span()));
}

TEST_F(CudaOnHost, GivesTheSameBitsWithAnySizeOfBlock) {
  const Results usual = Must(Must(Must(OpenSmall()).load(plan_))->Run({Task::kExplain}, rows_));
  for (const int warps : {1, 3, 32}) {
    const Device device =
        Must(OpenDevice({.streams = 1, .most_rows = 128, .explain_warps = warps}));
    const Results other = Must(Must(device.load(plan_))->Run({Task::kExplain}, rows_));
    EXPECT_THAT(other.contributions.span(), ElementsAreArray(usual.contributions.span()));
  }
}

TEST_F(CudaOnHost, APassAllocatesNothingAndCrossesTheBusOnceEachWay) {
  const auto engine = Must(Must(OpenSmall()).load(plan_));
  const int64_t allocations = emulator::TotalAllocations();
  const int64_t copies = emulator::TotalCopies();
  for (const Task task : {Task::kTransform, Task::kPredict, Task::kExplain}) {
    Must(engine->Run({task}, rows_));
  }
  EXPECT_EQ(emulator::TotalAllocations(), allocations);
  EXPECT_EQ(emulator::TotalCopies() - copies, 3 * 2 * 2);  // Tasks, passes, directions.
}

TEST_F(CudaOnHost, EachFailedCallWhileLoadingIsReportedAndLeaksNothing) {
  int failures = 0;
  for (;; ++failures) {
    emulator::FailCall(failures);
    const absl::Status status = [&] {
      const absl::StatusOr<Device> device = OpenSmall();
      return device.ok() ? device->load(plan_).status() : device.status();
    }();
    EXPECT_EQ(emulator::LiveAllocations(), 0);
    EXPECT_EQ(status.ok(), emulator::FailureIsPending()) << "call " << failures;
    if (status.ok()) break;
  }
  EXPECT_GT(failures, 20);
}

TEST_F(CudaOnHost, EachFailedCallInAPassIsReportedAndTheNextPassIsRight) {
  const auto engine = Must(Must(OpenSmall()).load(plan_));
  const Results expected = Must(engine->Run({Task::kExplain}, rows_));
  int failures = 0;
  for (;; ++failures) {
    emulator::FailCall(failures);
    const bool ok = engine->Run({Task::kExplain}, rows_).ok();
    EXPECT_EQ(ok, emulator::FailureIsPending()) << "call " << failures;
    if (ok) break;
    const Results after = Must(engine->Run({Task::kExplain}, rows_));
    EXPECT_THAT(after.contributions.span(), ElementsAreArray(expected.contributions.span()));
  }
  EXPECT_GT(failures, 15);
}

TEST_F(CudaOnHost, GpuMemoryStaysWithinItsBudgetAndGoesBackToIt) {
  int refused = 0;
  for (int64_t bytes = 70'000;; bytes += 10'000, ++refused) {
    const auto budget = std::make_shared<Budget>(bytes, "raise it");
    const absl::Status status =
        Must(OpenDevice({.streams = 1, .most_rows = 64, .budget = budget})).load(plan_).status();
    EXPECT_EQ(budget->used(), 0);
    if (status.ok()) break;
    EXPECT_REFUSED(status, "RESOURCE_EXHAUSTED: allocating GPU memory: it needs");
  }
  EXPECT_GT(refused, 2);
}

TEST_F(CudaOnHost, ARefusedModelLeavesNothingInTheWorkspaces) {
  int refused = 0;
  for (int64_t bytes = 140'000;; bytes += 10'000, ++refused) {
    const auto budget = std::make_shared<Budget>(bytes, "raise it");
    const Device device = Must(OpenDevice({.streams = 2, .most_rows = 64, .budget = budget}));
    const int64_t before = budget->used();
    if (device.load(plan_).ok()) break;
    EXPECT_EQ(budget->used(), before);
  }
  EXPECT_GT(refused, 2);
}

TEST_F(CudaOnHost, ACardThatTheBuildHasNoCodeForIsNoGpu) {
  EXPECT_REFUSED(Check(cudaErrorNoKernelImageForDevice, "launching"),
                 "UNAVAILABLE: no GPU can be used");
}

TEST_F(CudaOnHost, AModelWhoseSmallestPassIsTooLargeIsRefused) {
  EXPECT_REFUSED(Must(OpenDevice({.pass_bytes = 100})).load(plan_),
                 "RESOURCE_EXHAUSTED: the model's smallest pass");
}

TEST_F(CudaOnHost, QueuedWorkWaitsForItsStream) {
  Stream stream = Must(Stream::Create());
  Buffer device;
  Buffer pinned(Memory::kPinned);
  Must(device.Reserve(8));
  Must(pinned.Reserve(16));
  *pinned.data<double>() = 7;
  Must(stream.ToDevice(device.data(), pinned.data(), 8));
  Must(stream.ToHost(pinned.data() + 8, device.data(), 8));
  EXPECT_NE(pinned.data<double>()[1], 7);
  Must(stream.Wait());
  EXPECT_EQ(pinned.data<double>()[1], 7);

  const double unpinned = 0;
  EXPECT_REFUSED(stream.ToDevice(device.data(), &unpinned, 8), "copying to the GPU");
}

TEST_F(CudaOnHost, ALaunchMustKeepCudasLimits) {
  const Stream stream = Must(Stream::Create());
  const auto launch = [&](int threads, size_t shared_bytes) {
    emulator::Launch(stream.get(), 1, threads, shared_bytes, [](uint32_t, int, char*) {});
    return cudaGetLastError();
  };
  EXPECT_EQ(launch(1024, kMaxSharedBytes), cudaSuccess);
  EXPECT_EQ(launch(1025, 0), cudaErrorInvalidConfiguration);
  EXPECT_EQ(launch(1, kMaxSharedBytes + 1), cudaErrorInvalidConfiguration);
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(CudaOnHost, EngineSuite, ::testing::Values(Subject{"Emulated", OpenSmall}),
                         NameOfSubject);

}  // namespace understory::cuda
