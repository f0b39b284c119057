// The CPU kernels, and their working memory: a *tile* of up to kTileRows rows. Arrays are
// [item][row], so that one vector load reads the same item for neighbouring rows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include "hwy/aligned_allocator.h"
#include "kernels/cpu/levels.h"
#include "kernels/cpu/short_texts.h"
#include "kernels/cpu/sweeps.h"
#include "kernels/engine.h"
#include "kernels/plan/explainer.h"

namespace understory::cpu {

// Enough rows to pay for a split's set-up, and few enough that the stack stays in the L1 cache.
inline constexpr int kTileRows = 64;

// For each column of text categories, a cache from some of its texts to their codes.
using KnownCodes = std::map<uint32_t, ShortTexts>;

template <typename Array>
void Grow(Array& array, size_t size) {
  if (array.size() < size) array.resize(size);
}

// For one thread. Entries past `rows` hold stale values, which are computed on but never returned.
struct Tile {
  // Grows the arrays to suit the work. They never shrink, so requests allocate nothing.
  void Reserve(const Plan& plan, Task task, int64_t partial_count);

  // Zeroes a slice's accumulators and returns them. `partial_pitch` must be kTileRows.
  float* ClearSums(const Slice& slice) {
    float* sums = partials.data() + size_t{slice.first_partial} * kTileRows;
    std::fill_n(sums, size_t{slice.accumulators} * kTileRows, 0.0f);
    return sums;
  }

  int rows = 0;
  hwy::AlignedVector<double> registers;  // [step][kTileRows]
  hwy::AlignedVector<int8_t> bins;       // [slot][kTileRows]
  hwy::AlignedVector<double> margins;    // [output][kTileRows]
  hwy::AlignedVector<double> targets;    // [output][kTileRows]
  hwy::AlignedVector<float> partials;    // [partial][partial_pitch]
  int partial_pitch = kTileRows;
  hwy::AlignedVector<float> stack;
  hwy::AlignedVector<int32_t> row_bins;  // [row][slot], for ExplainEachRow.
  hwy::AlignedVector<int32_t> ways;      // One row's way at each place of a TreeGroup.
  std::vector<double> walked;            // One row's accumulators during a HybridWalk.
  Fault faults[kTileRows];
};

// The kernels for one instruction set.
struct VectorKernels {
  // Runs the preprocessing. Fills registers and faults, and the parts' counts and flags.
  void (*run_steps)(const Plan&, const StepList&, const KnownCodes&, std::span<const Part>, Tile&);
  void (*bin)(const Plan&, Tile&);                     // Fills bins from registers.
  void (*predict)(const Plan&, const Sweeps&, Tile&);  // Fills margins from bins.
  // Fills one slice's partials with path-dependent contributions, with a row in each lane.
  void (*explain_tile)(const Plan&, const Slice&, Tile&);
  // Fills the partials of one of a PairPlan's slices with path-dependent pairs.
  void (*explain_pairs)(const Plan&, const PairView&, const Slice&, Tile&);
  // Fills a group's partials for one output from row_bins, with a split in each lane.
  void (*explain_group)(const Plan&, const Levels&, const TreeGroup&, uint32_t output, Tile&);
  // Adds the trees that have tables to the slice's partials.
  void (*look_up_leaves)(const Plan&, const Background&, const Slice&, Tile&);
  // Sums the partials into each row's answer, `cells[row]`, which must start as zeros.
  void (*sum_cells)(const CellSums&, const Tile&, float* const* cells);
};

// Those for the best instruction set that the CPU has.
const VectorKernels& Vectorised();

// These fill one slice's partials with interventional contributions, or with interventional pairs.
// They return false if `pause` told them to stop.
bool Intervene(const Plan& plan, const Explainer& explainer, const Slice& slice, Tile& tile,
               Pause pause);
bool IntervenePairs(const Plan& plan, const Explainer& explainer, const Slice& slice, Tile& tile,
                    Pause pause);

}  // namespace understory::cpu
