// The CUDA back end as nvcc compiled it, run by the emulator. None of this is a result from a GPU.

#include "kernels/cuda/cuda.h"
#include "kernels/cuda/runtime.h"
#include "kernels/emulator/emulator.h"
#include "kernels/plan/explainer.h"
#include "kernels/testing/engine_suite.h"
#include "kernels/testing/random_models.h"

namespace understory::cuda {
namespace {

using ::testing::ElementsAreArray;

// Small passes fill their buffers, so the emulator sees a step past the end.
absl::StatusOr<Device> OpenSmall() { return OpenDevice({.streams = 2, .most_rows = 64}); }

// Passes with room for a row's helpers, whose answers skip pinned memory.
absl::StatusOr<Device> OpenWideBackwards() {
  emulator::RunBackwards(true);
  return OpenDevice({.streams = 1, .most_rows = 1024, .direct_bytes = 0});
}

// Fails the run, unless it was filtered, if a kernel's PTX has gone untested.
class EveryKernelRuns final : public ::testing::Environment {
  void TearDown() override {
    if (GTEST_FLAG_GET(filter) != "*") return;
    EXPECT_THAT(emulator::NeverLaunched(), ::testing::IsEmpty());
  }
};
[[maybe_unused]] const auto* const kEveryKernelRuns =
    ::testing::AddGlobalTestEnvironment(new EveryKernelRuns);

int64_t Launches() {
  int64_t launches = 0;
  for (const auto& [name, kernel] : emulator::Counted().kernels) launches += kernel.launches;
  return launches;
}

class CudaOnHost : public ::testing::Test {
 protected:
  CudaOnHost() { emulator::RunBackwards(false); }
  ~CudaOnHost() override {
    emulator::FailCall(-1);
    emulator::Install({});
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
  const Results usual =
      Must(Must(Must(OpenDevice({.most_rows = 128})).load(plan_))->Run({Task::kExplain}, rows_));
  for (const int warps : {1, 3, 32}) {
    const Device device =
        Must(OpenDevice({.streams = 1, .most_rows = 128, .explain_warps = warps}));
    const Results other = Must(Must(device.load(plan_))->Run({Task::kExplain}, rows_));
    EXPECT_THAT(other.contributions.span(), ElementsAreArray(usual.contributions.span()));
  }
}

TEST_F(CudaOnHost, APassAllocatesNothingAndCrossesTheBusOnceEachWay) {
  const auto engine = Must(Must(OpenSmall()).load(plan_));
  constexpr int kPasses = 2;
  for (const auto& [task, launches] :
       {std::pair(Task::kTransform, 2), {Task::kPredict, 2}, {Task::kExplain, 4}}) {
    emulator::ResetCounts();
    Must(engine->Run({task}, rows_));
    EXPECT_EQ(emulator::Counted().allocations, 0);
    EXPECT_EQ(emulator::Counted().copies, kPasses * 2);
    EXPECT_EQ(Launches(), kPasses * launches);
  }
}

TEST_F(CudaOnHost, GrowingStallsNoStreamAndBuffersGoWithTheirModel) {
  const auto budget = std::make_shared<Budget>(1 << 30, "raise it");
  const Device device = Must(OpenDevice({.streams = 2, .most_rows = 64, .budget = budget}));
  const auto small = Must(device.load(plan_));
  const Results expected = Must(small->Run({Task::kExplain}, rows_));
  const int64_t before = emulator::Counted().device_bytes;
  emulator::ResetCounts();
  auto large = Must(device.load(
      Must(Plan::Compile(RandomTrees(random_, {.features = 200, .trees = 60, .outputs = 3})))));
  const emulator::Counts grown = emulator::Counted();
  EXPECT_EQ(grown.stalls, 0);
  EXPECT_GT(grown.device_bytes, 4 * before);
  EXPECT_EQ(grown.peak_device_bytes, budget->used());  // No old buffer was held beside a new one.

  large = nullptr;
  const Results after = Must(small->Run({Task::kExplain}, rows_));
  EXPECT_THAT(after.contributions.span(), ElementsAreArray(expected.contributions.span()));
  EXPECT_LE(emulator::Counted().device_bytes, before);
  EXPECT_EQ(emulator::Counted().device_bytes, budget->used());
}

TEST_F(CudaOnHost, AModelThatNeededNoMoreThanAnotherLeavesTheBuffers) {
  const Device device = Must(OpenSmall());
  const auto staying = Must(device.load(plan_));
  Must(device.load(plan_));
  emulator::ResetCounts();
  Must(staying->Run({Task::kExplain}, rows_));
  EXPECT_EQ(emulator::Counted().allocations, 0);
}

TEST_F(CudaOnHost, EachFailedCallWhileLoadingIsReportedAndLeaksNothing) {
  int failures = 0;
  for (;; ++failures) {
    emulator::FailCall(failures);
    const absl::Status status = [&] {
      const absl::StatusOr<Device> device = OpenSmall();
      return device.ok() ? device->load(plan_).status() : device.status();
    }();
    EXPECT_EQ(emulator::Counted().live_allocations, 0);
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

TEST_F(CudaOnHost, EachCauseOfNoGpuIsNamed) {
  const std::tuple<emulator::Machine, const char*, bool> cases[] = {
      {{.driver = 0}, "no NVIDIA driver was found; install driver 580 or later", true},
      {{.gpus = 0}, "the driver shows none", true},
      {{.driver = 12040}, "too old, being for CUDA 12.4; install driver 580 or later", false},
      {{.capability = 70}, "whose compute capability is 7.0; it needs 7.5 or later", false},
      {{.compiles = false}, "this build has no code for the card", false}};
  for (const auto& [machine, cause, lacks_gpu] : cases) {
    emulator::Install(machine);
    const absl::Status status = OpenSmall().status();
    EXPECT_REFUSED(status, "UNAVAILABLE: no GPU can be used");
    EXPECT_REFUSED(status, cause);
    EXPECT_EQ(LacksGpu(status), lacks_gpu) << cause;
  }
}

TEST_F(CudaOnHost, AModelWhoseSmallestPassIsTooLargeIsRefused) {
  EXPECT_REFUSED(Must(OpenDevice({.pass_bytes = 100})).load(plan_),
                 "RESOURCE_EXHAUSTED: the model's smallest pass");
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(CudaOnHost, EngineSuite,
                         ::testing::Values(Subject{"SmallPasses", OpenSmall},
                                           Subject{"WidePassesBackwards", OpenWideBackwards}),
                         NameOfSubject);

}  // namespace understory::cuda
