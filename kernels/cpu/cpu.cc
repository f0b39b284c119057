#include "kernels/cpu/cpu.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "hwy/targets.h"
#include "kernels/cpu/flush_denormals.h"
#include "kernels/cpu/tile.h"

namespace understory::cpu {
namespace {

// From this many rows on, one vector of rows is quicker than the rows one by one.
constexpr int kFewestTileRows = 3;

template <typename Array>
void Grow(Array& array, size_t size) {
  if (array.size() < size) array.resize(size);
}

class CpuEngine final : public Engine {
 public:
  explicit CpuEngine(std::shared_ptr<const Plan> plan) : plan_(std::move(plan)) {}

  Shape shape(Work work) const override { return plan_->shape(work); }
  int64_t Capacity(Work /*work*/) const override { return kTileRows; }

 private:
  class TileStages final : public Stages {
   public:
    TileStages(const Plan& plan, Work work, Tile& tile) : plan_(plan), work_(work), tile_(tile) {}

    absl::Status Encode(std::span<const Part> parts) override {
      tile_.rows = 0;
      for (const Part& part : parts) tile_.rows += part.count;
      RunSteps(plan_, plan_.StepsFor(work_.task), parts, tile_);
      if (work_.task != Task::kTransform) Bin(plan_, tile_);
      return absl::OkStatus();
    }

    absl::Status Score() override {
      Predict(plan_, tile_);
      if (work_.task != Task::kExplain) return absl::OkStatus();
      const FlushDenormals flush;
      (work_.reproducible || tile_.rows >= kFewestTileRows ? ExplainTile : ExplainEachRow)(plan_,
                                                                                           tile_);
      return absl::OkStatus();
    }

    absl::Status Finish(std::span<const Part> parts) override {
      const Shape shape = plan_.shape(work_);
      float* contributions[kTileRows];
      int lane = 0;
      for (const Part& part : parts) {
        Results& results = *part.results;
        for (int64_t row = part.at; row < part.at + part.count; ++row, ++lane) {
          results.faults[row] = tile_.faults[lane];
          if (work_.task == Task::kTransform) {
            CopyFeatures(lane, results.features.data() + row * shape.features);
            continue;
          }
          double* margins = results.margins.data() + row * shape.outputs;
          for (int64_t i = 0; i < shape.outputs; ++i) {
            margins[i] = tile_.margins[i * kTileRows + lane];
          }
          if (const std::optional<Cells>& base = part.rows->extras.base_margins) {
            Rebase(*base, part.first + row - part.at, plan_.intercepts.data(), margins);
          }
          ApplyLink(plan_.link, shape.outputs, margins,
                    results.predictions.data() + row * shape.outputs);
          if (work_.task == Task::kExplain) {
            contributions[lane] =
                results.contributions.data() + row * shape.outputs * shape.columns;
          }
        }
      }
      if (work_.task == Task::kExplain) GatherCredits(plan_, tile_, work_.sparse, contributions);
      return absl::OkStatus();
    }

   private:
    void CopyFeatures(int lane, double* features) const {
      for (const size_t result : plan_.transforming.results) {
        *features++ = tile_.registers[result * kTileRows + lane];
      }
    }

    const Plan& plan_;
    const Work work_;
    Tile& tile_;
  };

  absl::Status WithStages(Work work, absl::FunctionRef<absl::Status(Stages&)> use) const override {
    thread_local Tile tile;
    tile.Reserve(*plan_, work.task);
    TileStages stages(*plan_, work, tile);
    return use(stages);
  }

  const std::shared_ptr<const Plan> plan_;
};

}  // namespace

void Tile::Reserve(const Plan& plan, Task task) {
  Grow(registers, std::max<size_t>(plan.StepsFor(task).steps.size(), 1) * kTileRows);
  Grow(bins, std::max<size_t>(plan.binning.slots.size(), 1) * kTileRows);
  Grow(margins, plan.outputs() * kTileRows);
  if (task != Task::kExplain) return;
  Grow(partials, plan.partials * kTileRows);
  Grow(stack, 2 * (plan.depth + 1) * kPassPoints * kTileRows);
}

std::vector<int64_t> InstructionSets() { return hwy::SupportedAndGeneratedTargets(); }

Device OpenDevice() {
  const int64_t best = InstructionSets().front();
  return {.name = absl::StrCat("cpu (", best == HWY_AVX3 ? "AVX-512" : hwy::TargetName(best), ")"),
          .load = [](std::shared_ptr<const Plan> plan) {
            return std::make_unique<CpuEngine>(std::move(plan));
          }};
}

}  // namespace understory::cpu
