// The CPU kernels, and their working memory: a *tile* of up to kTileRows rows. Arrays are
// [item][row], so that one vector load reads the same item for neighbouring rows.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <new>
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

// Highway's own allocator returns null when memory runs out, and a vector would write there.
template <typename T>
struct AlignedAllocator : hwy::AlignedAllocator<T> {
  T* allocate(size_t count) {  // NOLINT(readability-identifier-naming)
    T* memory = hwy::AlignedAllocator<T>::allocate(count);
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
  }
};

template <typename T>
using AlignedVector = std::vector<T, AlignedAllocator<T>>;

// Growing loses the contents.
template <typename Array>
void Grow(Array& array, size_t size) {
  if (array.size() >= size) return;
  array = Array();
  array.resize(size);
}

// For one thread. Entries past `rows` hold stale values, which are computed on but never returned.
struct Tile {
  // What a new tile would take after Reserve.
  static int64_t BytesFor(const Plan& plan, Task task, int64_t partial_count);

  // Grows the arrays to suit the work. It starts afresh if they would then take more than the
  // largest work that it has had, or than kKeptWorkingBytes if that is more.
  void Reserve(const Plan& plan, Task task, int64_t partial_count);

  // Zeroes a slice's accumulators and returns them. `partial_pitch` must be kTileRows.
  float* ClearSums(const Slice& slice) {
    float* sums = partials.data() + size_t{slice.first_partial} * kTileRows;
    std::fill_n(sums, size_t{slice.accumulators} * kTileRows, 0.0f);
    return sums;
  }

  int64_t most_bytes = kKeptWorkingBytes;
  int rows = 0;
  AlignedVector<double> registers;  // [step][kTileRows]
  AlignedVector<int8_t> bins;       // [slot][kTileRows]
  AlignedVector<double> margins;    // [output][kTileRows]
  AlignedVector<double> targets;    // [output][kTileRows]
  AlignedVector<float> partials;    // [partial][partial_pitch]
  int partial_pitch = kTileRows;
  AlignedVector<float> stack;
  AlignedVector<int32_t> row_bins;  // [row][slot], for ExplainEachRow.
  AlignedVector<int32_t> ways;      // One row's way at each place of a TreeGroup.
  std::vector<double> walked;       // One row's accumulators during a HybridWalk.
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
