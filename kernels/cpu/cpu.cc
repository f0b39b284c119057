#include "kernels/cpu/cpu.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "hwy/targets.h"
#include "kernels/cpu/flush_denormals.h"
#include "kernels/cpu/tile.h"

namespace understory::cpu {
namespace {

// From this many rows on, one vector of rows is quicker than the rows one by one.
constexpr int kFewestTileRows = 3;
// A column with more categories gets no ShortTexts, because most look-ups would miss.
constexpr int kMostKnownCodes = 400;

// This thread's tiles for work that needs up to kKeptWorkingBytes, and for work that needs more.
thread_local std::deque<Tile> small_tiles;
thread_local std::deque<Tile> large_tiles;
thread_local size_t tiles_lent = 0;

// Calls `use` with a tile that suits the work. Work that runs inside a Pause gets another tile.
template <typename Use>
auto WithTile(const Plan& plan, Task task, int64_t partials, const Use& use) {
  const bool is_small = Tile::BytesFor(plan, task, partials) <= kKeptWorkingBytes;
  std::deque<Tile>& tiles = is_small ? small_tiles : large_tiles;
  if (tiles.size() <= tiles_lent) tiles.resize(tiles_lent + 1);
  Tile& tile = tiles[tiles_lent++];
  const absl::Cleanup give_back = [] { --tiles_lent; };
  tile.Reserve(plan, task, partials);
  return use(tile);
}

// Calls `visit` with each of a tile's large arrays, and the elements that the work needs in it.
template <typename Visit>
void ForEachArray(const Plan& plan, Task task, int64_t partials, const Visit& visit) {
  const size_t explained_rows = task == Task::kExplain ? kTileRows : 0;
  visit(&Tile::registers, std::max<size_t>(plan.StepsFor(task).steps.size(), 1) * kTileRows);
  visit(&Tile::bins, std::max<size_t>(plan.binning.slots.size(), 1) * kTileRows);
  visit(&Tile::margins, plan.outputs() * size_t{kTileRows});
  visit(&Tile::targets, plan.outputs() * explained_rows);
  visit(&Tile::partials, partials * explained_rows);
  visit(&Tile::stack, explained_rows * 2 * (plan.depth + 1) * kPassPoints);
}

KnownCodes KnownCodesFor(const Schema& schema) {
  KnownCodes known_codes;
  for (const uint32_t column : schema.text_columns()) {
    const Vocabulary* vocabulary = schema.columns()[column].vocabulary.get();
    if (vocabulary == nullptr || vocabulary->size() > kMostKnownCodes) continue;
    for (int32_t code = 0; code < vocabulary->size(); ++code) {
      const std::string& text = vocabulary->texts()[code];
      const std::string padded = text + std::string(ShortTexts::kPadded, '\0');
      known_codes[column].Offer({padded.data(), static_cast<uint32_t>(text.size())},
                                padded.data() + padded.size(), code);
    }
  }
  return known_codes;
}

// Explains a few rows one by one. Returns false if `pause` told it to stop.
bool ExplainEachRow(const Plan& plan, const Levels& levels, Tile& tile, Pause pause) {
  const size_t slots = plan.binning.slots.size();
  Grow(tile.row_bins, tile.rows * slots);
  for (int row = 0; row < tile.rows; ++row) {
    for (size_t slot = 0; slot < slots; ++slot) {
      tile.row_bins[row * slots + slot] = int32_t{tile.bins[slot * kTileRows + row]};
    }
  }
  for (const TreeGroup& group : levels.groups) {
    for (uint32_t output = 0; output < group.outputs; ++output) {
      if (!pause()) return false;
      const FlushDenormals flush;
      Vectorised().explain_group(plan, levels, group, output, tile);
    }
  }
  return true;
}

// A plan, with the layouts of it that only the CPU uses. The engines made from it share them.
struct CpuPlan {
  std::shared_ptr<const Plan> plan;
  KnownCodes known_codes = KnownCodesFor(plan->program.schema());
  Sweeps sweeps = Sweeps::Of(plan->trees, plan->splits);
  Levels levels = Levels::Of(*plan);
};

class CpuEngine final : public Engine {
 public:
  CpuEngine(std::shared_ptr<const CpuPlan> shared, Explainer explainer)
      : shared_(std::move(shared)), plan_(*shared_->plan), explainer_(std::move(explainer)) {}

  Shape shape() const override { return explainer_.ShapeFor(plan_); }
  int64_t HostBytes() const override {
    const auto& [plan, known_codes, sweeps, levels] = *shared_;
    return BytesOf(sweeps.sweeps, sweeps.steps, levels.groups, levels.levels, levels.blocks,
                   levels.values);
  }
  int64_t WorkingBytes(Work work) const override {
    return Tile::BytesFor(plan_, work.task, explainer_.PartialsFor(plan_));
  }
  int64_t Capacity(Work /*work*/) const override { return kTileRows; }

  absl::StatusOr<std::unique_ptr<Engine>> With(const Explainer& explainer) const override {
    return std::make_unique<CpuEngine>(shared_, explainer);
  }

 private:
  class TileStages final : public Stages {
   public:
    TileStages(const CpuEngine& engine, Work work, Tile& tile)
        : plan_(engine.plan_),
          shared_(*engine.shared_),
          explainer_(engine.explainer_),
          work_(work),
          tile_(tile) {}

    absl::Status Encode(std::span<const Part> parts) override {
      tile_.rows = 0;
      for (const Part& part : parts) {
        if (NeedsTargets(explainer_.unit)) CopyTargets(part);
        tile_.rows += part.count;
      }
      Vectorised().run_steps(plan_, plan_.StepsFor(work_.task), shared_.known_codes, parts, tile_);
      if (work_.task != Task::kTransform) Vectorised().bin(plan_, tile_);
      return absl::OkStatus();
    }

    absl::Status Score(Pause pause) override {
      Vectorised().predict(plan_, shared_.sweeps, tile_);
      if (work_.task != Task::kExplain) return absl::OkStatus();
      const bool one_by_one = !work_.reproducible && tile_.rows < kFewestTileRows &&
                              explainer_.background == nullptr && explainer_.pairs == nullptr;
      tile_.partial_pitch = one_by_one ? tile_.rows : kTileRows;
      if (one_by_one) {
        const bool finished = ExplainEachRow(plan_, shared_.levels, tile_, pause);
        return finished ? absl::OkStatus() : Interrupted();
      }
      for (const Slice& slice : plan_.slices) {
        if (!pause() || !Explain(slice, pause)) return Interrupted();
      }
      if (explainer_.pairs == nullptr) return absl::OkStatus();
      for (const Slice& slice : explainer_.pairs->slices) {
        if (!pause() || !AddPairs(slice, pause)) return Interrupted();
      }
      return absl::OkStatus();
    }

    absl::Status Finish(std::span<const Part> parts) override {
      const Shape shape = explainer_.ShapeFor(plan_);
      float* contributions[kTileRows];
      float* pairs[kTileRows];
      int at = 0;
      for (const Part& part : parts) {
        Results& results = *part.results;
        std::copy_n(tile_.faults + at, part.count, results.faults.begin() + part.at);
        for (int64_t row = part.at; row < part.at + part.count; ++row, ++at) {
          if (work_.task == Task::kTransform) {
            CopyFeatures(at, results.features.data() + row * shape.features);
            continue;
          }
          FinishMargins(part, row, at);
          if (work_.task != Task::kExplain) continue;
          contributions[at] =
              results.contributions.data() + row * shape.outputs * shape.contributors;
          pairs[at] = results.pairs.data() + row * shape.pairs;
        }
      }
      if (work_.task != Task::kExplain) return absl::OkStatus();
      Vectorised().sum_cells(explainer_.layout->sums, tile_, contributions);
      if (explainer_.pairs != nullptr) Vectorised().sum_cells(explainer_.pairs->sums, tile_, pairs);
      return absl::OkStatus();
    }

   private:
    // These two return false if they were told to stop.
    bool Explain(const Slice& slice, Pause pause) const {
      if (explainer_.background != nullptr) {
        return Intervene(plan_, explainer_, slice, tile_, pause);
      }
      const FlushDenormals flush;
      Vectorised().explain_tile(plan_, slice, tile_);
      return true;
    }

    bool AddPairs(const Slice& slice, Pause pause) const {
      if (explainer_.background != nullptr) {
        return IntervenePairs(plan_, explainer_, slice, tile_, pause);
      }
      const FlushDenormals flush;
      Vectorised().explain_pairs(plan_, explainer_.pairs->View(kInPlace), slice, tile_);
      return true;
    }

    void CopyTargets(const Part& part) const {
      const Cells targets = part.rows->extras.targets.value_or(Cells{.width = 0});
      for (size_t output = 0; output < targets.width; ++output) {
        for (int64_t i = 0; i < part.count; ++i) {
          tile_.targets[output * kTileRows + tile_.rows + i] =
              ReadNumber(targets, part.first + i, output).real;
        }
      }
    }

    void CopyFeatures(int at, double* features) const {
      for (const size_t result : plan_.transforming.results) {
        *features++ = tile_.registers[result * kTileRows + at];
      }
    }

    void FinishMargins(const Part& part, int64_t row, int at) const {
      const int64_t outputs = plan_.outputs();
      double* margins = part.results->margins.data() + row * outputs;
      for (int64_t i = 0; i < outputs; ++i) margins[i] = tile_.margins[i * kTileRows + at];
      if (const std::optional<Cells>& base = part.rows->extras.base_margins) {
        Rebase(*base, part.first + row - part.at, plan_.intercepts.data(), margins);
      }
      ApplyLink(plan_.link, outputs, margins, part.results->predictions.data() + row * outputs);
    }

    const Plan& plan_;
    const CpuPlan& shared_;
    const Explainer& explainer_;
    const Work work_;
    Tile& tile_;
  };

  absl::Status WithStages(Work work, absl::FunctionRef<absl::Status(Stages&)> use) const override {
    return WithTile(plan_, work.task, explainer_.PartialsFor(plan_), [&](Tile& tile) {
      TileStages stages(*this, work, tile);
      return use(stages);
    });
  }

  const std::shared_ptr<const CpuPlan> shared_;
  const Plan& plan_;
  const Explainer explainer_;
};

void AddBinnedRow(const Plan& plan, const Tile& tile, int at, BinnedRows& binned) {
  for (size_t slot = 0; slot < plan.binning.slots.size(); ++slot) {
    binned.bins.push_back(tile.bins[slot * kTileRows + at]);
  }
  for (int64_t output = 0; output < plan.outputs(); ++output) {
    binned.margins.push_back(tile.margins[output * kTileRows + at]);
  }
}

}  // namespace

int64_t Tile::BytesFor(const Plan& plan, Task task, int64_t partial_count) {
  int64_t bytes = 0;
  ForEachArray(plan, task, partial_count,
               [&]<typename T>(AlignedVector<T> Tile::* /*array*/, size_t size) {
                 bytes += size * sizeof(T);
               });
  return bytes;
}

void Tile::Reserve(const Plan& plan, Task task, int64_t partial_count) {
  most_bytes = std::max(most_bytes, BytesFor(plan, task, partial_count));
  int64_t grown = 0;
  ForEachArray(plan, task, partial_count,
               [&]<typename T>(AlignedVector<T> Tile::* array, size_t size) {
                 grown += std::max(size, (this->*array).size()) * sizeof(T);
               });
  if (grown > most_bytes) *this = {.most_bytes = most_bytes};
  ForEachArray(plan, task, partial_count,
               [&](auto array, size_t size) { Grow(this->*array, size); });
}

BinnedRows BinRows(const Plan& plan, const Part& part) {
  return WithTile(plan, Task::kPredict, 0, [&](Tile& tile) {
    BinnedRows binned;
    for (int64_t first = 0; first < part.count; first += kTileRows) {
      const Part piece = part.Subpart(first, std::min<int64_t>(kTileRows, part.count - first));
      tile.rows = piece.count;
      Vectorised().run_steps(plan, plan.scoring, {}, {&piece, 1}, tile);
      Vectorised().bin(plan, tile);
      Vectorised().predict(plan, {}, tile);
      std::copy_n(tile.faults, piece.count, piece.results->faults.begin() + piece.at);
      for (int at = 0; at < tile.rows; ++at) AddBinnedRow(plan, tile, at, binned);
    }
    return binned;
  });
}

std::vector<int64_t> InstructionSets() { return hwy::SupportedAndGeneratedTargets(); }

Device OpenDevice() {
  const int64_t best = InstructionSets().front();
  return {.name = absl::StrCat("cpu (", best == HWY_AVX3 ? "AVX-512" : hwy::TargetName(best), ")"),
          .load =
              [](const std::shared_ptr<const Plan>& plan) {
                return std::make_unique<CpuEngine>(std::make_shared<CpuPlan>(plan),
                                                   Explainer{plan->layout});
              },
          .open_counter = MakeCounter,
          .release_memory =
              [] {
                if (tiles_lent == 0) large_tiles.clear();
              }};
}

}  // namespace understory::cpu
