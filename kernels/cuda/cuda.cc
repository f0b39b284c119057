#include "kernels/cuda/cuda.h"

#include <algorithm>
#include <array>
#include <utility>

#include "kernels/cuda/lane.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/pack.h"
#include "kernels/plan/plan.h"

namespace understory::cuda {
namespace {

// What to set aside at load for each cell that a row sends. Longer text grows the buffer once.
constexpr int64_t kExpectedCellBytes = 24;

int64_t PitchOf(int64_t rows) {
  return (rows + kPitchMultiple - 1) / kPitchMultiple * kPitchMultiple;
}

// A lane's working arrays, and the bytes that one row takes in each.
std::array<std::pair<Buffer Lane::*, int64_t>, 5> RowBytes(const Plan& plan, Task task) {
  const int64_t slices = task == Task::kTransform ? 0 : std::ssize(plan.slices);
  const bool explains = task == Task::kExplain;
  return {{{&Lane::registers, std::ssize(plan.StepsFor(task).steps) * 8},
           {&Lane::bins, std::ssize(plan.binning.slots)},
           {&Lane::slice_sums, slices * 8},
           {&Lane::partials, explains ? plan.partials * 4 : 0},
           {&Lane::stacks, explains ? slices * StackBytes(plan.depth) : 0}}};
}

void PackAnswers(DevicePass& pass, Packer& packer) {
  const Shape& shape = pass.shape;
  const bool transforms = pass.task == Task::kTransform;
  pass.faults = packer.Skip<Fault>(pass.rows);
  pass.flags = packer.Skip<Problem>(pass.rows * shape.flags);
  pass.counts = packer.Skip<uint32_t>(2 * pass.part_count * pass.steps.reads);
  pass.features = packer.Skip<double>(transforms ? pass.rows * shape.features : 0);
  pass.margins = packer.Skip<double>(transforms ? 0 : pass.rows * shape.outputs);
  pass.predictions = packer.Skip<double>(transforms ? 0 : pass.rows * shape.outputs);
  pass.contributions = packer.Skip<float>(
      pass.task == Task::kExplain ? pass.rows * shape.outputs * shape.columns : 0);
}

class CudaEngine final : public Engine {
 public:
  CudaEngine(std::shared_ptr<const Plan> plan, std::shared_ptr<LanePool> lanes,
             const Options& options)
      : plan_(std::move(plan)), lanes_(std::move(lanes)), options_(options) {}

  // Uploads the plan, and grows every lane to suit it so that requests allocate nothing.
  absl::Status Load() {
    Transfer transfer;
    ASSIGN_OR_RETURN(const size_t bytes, PackInto(transfer, [&](Packer& packer) {
                       transforming_ = PackSteps(plan_->transforming, packer);
                       scoring_ = PackSteps(plan_->scoring, packer);
                       resident_ = PackPlan(*plan_, packer);
                     }));
    RETURN_IF_ERROR(lanes_->WithAny([&](Lane& lane) {
      RETURN_IF_ERROR(lane.stream.ToDevice(transfer.device(), transfer.pinned(), bytes));
      return lane.stream.Wait();
    }));
    memory_ = std::move(transfer).KeepDevice();
    return lanes_->WithEach([&](Lane& lane) {
      RETURN_IF_ERROR(Reserve({Task::kTransform}, lane));
      RETURN_IF_ERROR(Reserve({Task::kPredict}, lane));
      if (!plan_->unexplainable.empty()) return absl::OkStatus();
      RETURN_IF_ERROR(Reserve({.task = Task::kExplain, .sparse = true}, lane));
      return Reserve({Task::kExplain}, lane);
    });
  }

  Shape shape(Work work) const override { return plan_->shape(work); }

  int64_t Capacity(Work work) const override {
    int64_t bytes = InputBytes(work.task, 1) + OutputBytes(work, 1);
    for (const auto& [buffer, each] : RowBytes(*plan_, work.task)) bytes += each;
    const int64_t rows = std::clamp<int64_t>(options_.pass_bytes / bytes, 1, options_.most_rows);
    return rows < kPitchMultiple ? rows : rows / kPitchMultiple * kPitchMultiple;
  }

 private:
  class LaneStages final : public Stages {
   public:
    LaneStages(const CudaEngine& engine, Work work, Lane& lane)
        : plan_(engine.resident_),
          reads_(engine.plan_->StepsFor(work.task).steps.data(), engine.StepsFor(work.task).reads),
          lane_(lane),
          pass_{.task = work.task,
                .sparse = work.sparse,
                .shape = engine.shape(work),
                .steps = engine.StepsFor(work.task),
                .registers = lane.registers.data<double>(),
                .bins = lane.bins.data<int8_t>(),
                .slice_sums = lane.slice_sums.data<double>(),
                .partials = lane.partials.data<float>(),
                .stacks = lane.stacks.data()} {}

    absl::Status Encode(std::span<const Part> parts) override {
      pass_.rows = 0;
      for (const Part& part : parts) pass_.rows += part.count;
      pass_.pitch = PitchOf(pass_.rows);
      pass_.part_count = std::ssize(parts);
      ASSIGN_OR_RETURN(const size_t input_bytes, PackInto(lane_.input, [&](Packer& packer) {
                         pass_.parts = lane_.part_packer.Pack(reads_, parts, packer);
                       }));
      ASSIGN_OR_RETURN(output_bytes_,
                       PackInto(lane_.output, [&](Packer& packer) { PackAnswers(pass_, packer); }));
      RETURN_IF_ERROR(LaunchClear(lane_.stream, lane_.scratch, plan_, pass_));
      RETURN_IF_ERROR(
          lane_.stream.ToDevice(lane_.input.device(), lane_.input.pinned(), input_bytes));
      return LaunchEncode(lane_.stream, plan_, pass_);
    }

    absl::Status Score() override { return LaunchScore(lane_.stream, plan_, pass_); }

    absl::Status Finish(std::span<const Part> parts) override {
      RETURN_IF_ERROR(LaunchFinish(lane_.stream, lane_.scratch, plan_, pass_));
      RETURN_IF_ERROR(
          lane_.stream.ToHost(lane_.output.pinned(), lane_.output.device(), output_bytes_));
      RETURN_IF_ERROR(lane_.stream.Wait());
      const uint32_t* counts = lane_.output.OnHost(pass_.counts);
      int64_t first = 0;
      for (const Part& part : parts) {
        Deliver(part, first);
        first += part.count;
        for (const Step& step : reads_) {
          part.results->AddCounts(step.input, {counts[0], counts[1]});
          counts += 2;
        }
      }
      return absl::OkStatus();
    }

   private:
    void Deliver(const Part& part, int64_t first) const {
      const auto copy = [&](auto* on_device, int64_t width, auto* results) {
        std::copy_n(lane_.output.OnHost(on_device) + first * width, part.count * width,
                    results + part.at * width);
      };
      const Shape& shape = pass_.shape;
      Results& results = *part.results;
      copy(pass_.faults, 1, results.faults.data());
      copy(pass_.flags, shape.flags, results.flags.data());
      if (pass_.task == Task::kTransform) {
        return copy(pass_.features, shape.features, results.features.data());
      }
      copy(pass_.margins, shape.outputs, results.margins.data());
      copy(pass_.predictions, shape.outputs, results.predictions.data());
      if (pass_.task == Task::kExplain) {
        copy(pass_.contributions, shape.outputs * shape.columns, results.contributions.data());
      }
    }

    const DevicePlan& plan_;
    const std::span<const Step> reads_;
    Lane& lane_;
    DevicePass pass_;
    size_t output_bytes_ = 0;
  };

  const DeviceSteps& StepsFor(Task task) const {
    return task == Task::kTransform ? transforming_ : scoring_;
  }

  int64_t InputBytes(Task task, int64_t rows) const {
    return StepsFor(task).reads * kExpectedCellBytes * rows;
  }

  int64_t OutputBytes(Work work, int64_t rows) const {
    DevicePass pass{.task = work.task,
                    .shape = shape(work),
                    .steps = StepsFor(work.task),
                    .rows = rows,
                    .part_count = 1};
    Packer measure;
    PackAnswers(pass, measure);
    return measure.size();
  }

  absl::Status Reserve(Work work, Lane& lane) const {
    const int64_t rows = Capacity(work);
    for (const auto& [buffer, each] : RowBytes(*plan_, work.task)) {
      if (each * kPitchMultiple > 4 * options_.pass_bytes) {
        return absl::ResourceExhaustedError("the model's smallest pass needs too much GPU memory");
      }
      RETURN_IF_ERROR((lane.*buffer).Reserve(std::max<int64_t>(each, 1) * PitchOf(rows)));
    }
    RETURN_IF_ERROR(lane.input.Reserve(InputBytes(work.task, rows)));
    return lane.output.Reserve(OutputBytes(work, rows));
  }

  absl::Status WithStages(Work work, absl::FunctionRef<absl::Status(Stages&)> use) const override {
    return lanes_->WithAny([&](Lane& lane) {
      LaneStages stages(*this, work, lane);
      return use(stages);
    });
  }

  const std::shared_ptr<const Plan> plan_;
  const std::shared_ptr<LanePool> lanes_;
  const Options options_;
  Buffer memory_;
  DevicePlan resident_{};
  DeviceSteps transforming_{};
  DeviceSteps scoring_{};
};

}  // namespace

absl::StatusOr<Device> OpenDevice(const Options& options) {
  ASSIGN_OR_RETURN(const std::string name, FindGpu());
  ASSIGN_OR_RETURN(const std::shared_ptr<LanePool> lanes, LanePool::Create(options.lanes));
  return Device{
      .name = absl::StrCat("cuda (", name, ")"),
      .lanes = options.lanes,
      .load = [=](std::shared_ptr<const Plan> plan) -> absl::StatusOr<std::unique_ptr<Engine>> {
        auto engine = std::make_unique<CudaEngine>(std::move(plan), lanes, options);
        RETURN_IF_ERROR(engine->Load());
        return engine;
      }};
}

}  // namespace understory::cuda
