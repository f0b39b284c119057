// The CPU's kernels, and the working memory that they share.
//
// A *tile* holds the rows of one pass, at most 512, in *blocks* of 64. Its arrays are [item][row],
// so that one vector load reads the same item for neighbouring rows. Each thread reuses its tiles
// from one pass to the next. vectorised.cc compiles the kernels, which are listed in VectorKernels.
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
#include "kernels/plan/background_walk.h"
#include "kernels/plan/explainer.h"

namespace understory::cpu {

// A block's bins for one slot fill a cache line. A tile has eight blocks, so that one byte of a
// sweep's set can hold a row from each; see sweeps.h.
inline constexpr int kBlockRows = 64;
inline constexpr int kTileRows = 8 * kBlockRows;
// From this many rows on, a vector of rows is quicker than the rows one by one.
inline constexpr int kFewestVectorRows = 5;
// Enough rows to pay for a split's set-up, and few enough that the stack stays in the L1 cache.
inline constexpr int kExplainedRows = 4 * kBlockRows;
// The most quadrature points in one pass over a tree.
inline constexpr uint32_t kExplainedPoints = 6;
// Spare rows in each cell of that stack, which keep the cells out of one another's cache sets.
inline constexpr int kCellPadding = 16;
// How many explained rows and background rows a BackgroundWalk takes at a time.
inline constexpr int kWalkedRows = 32;
inline constexpr int kWalkedOthers = 128;

// For each column of text categories, a cache from some of its texts to their codes.
using KnownCodes = std::map<uint32_t, ShortTexts>;

// The plan's cuts as 32-bit keys, for comparing with float32 values. They are ordered as OrderKey's
// are, and twice as many fit in a vector.
using NarrowCuts = std::vector<int32_t>;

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

// How many elements some work needs in each of a Tile's arrays.
struct TileSize {
  // For one block if that holds `most_rows`. Otherwise for as many as suit the work and fit in
  // kKeptWorkingBytes, or one if none does.
  static TileSize For(const Plan& plan, const Sweeps& sweeps, const Explainer& explainer, Task task,
                      int64_t most_rows = kTileRows);

  int64_t Bytes() const;

  int rows = 0;
  size_t registers = 0;
  size_t bins = 0;
  size_t sets = 0;
  size_t margins = 0;
  size_t targets = 0;
  size_t partials = 0;
  size_t totals = 0;
  size_t walked = 0;
  size_t stack = 0;
};

// The part of a tile that the encode stage is filling.
struct Block {
  int rows = 0;
  double* registers = nullptr;  // [step][kBlockRows]
  int8_t* bins = nullptr;       // [slot][kBlockRows]
  Fault* faults = nullptr;
};

// The bins of some whole blocks, of which the last may not be full.
struct Blocks {
  const int8_t* bins = nullptr;
  size_t stride = 0;  // From one block to the next.
  int rows = 0;
};

// For one thread. Entries past `rows` hold stale values, which are computed on but never returned.
// Work that reads registers after the encode stage, or has pairs or a background, takes one block.
struct Tile {
  // Grows the arrays to suit the work. Different work needs different arrays, so all are freed
  // first if together they would exceed `most_bytes`.
  void Reserve(const TileSize& size);

  // The row's bin in slot 0. Those of the rest of its block follow.
  const int8_t* BinsOf(size_t row) const {
    return bins.data() + row / kBlockRows * slots * kBlockRows + row % kBlockRows;
  }

  Blocks BlocksFrom(int first, int most_rows = kTileRows) const {
    return {BinsOf(first), slots * kBlockRows, std::min(rows - first, most_rows)};
  }

  WalkedRow RowAt(int row, size_t output, Unit unit, Link link) const {
    return {BinsOf(row),
            kBlockRows,
            unit,
            link,
            margins[output * pitch + row],
            targets[output * pitch + row]};
  }

  // Zeroes a slice's accumulators and returns them.
  float* ClearSums(const Slice& slice) {
    float* sums = partials.data() + (slice.first_partial - first_partial) * pitch;
    std::fill_n(sums, slice.accumulators * pitch, 0.0f);
    return sums;
  }

  int64_t most_bytes = kKeptWorkingBytes;  // Or the size of the largest work so far, if more.
  int rows = 0;
  size_t pitch = 0;  // The rows, rounded up to whole blocks unless they are explained one by one.
  size_t slots = 0;
  // For path-dependent contributions, `partials` may be a window of `most_partials` that starts at
  // this one. The earlier ones have been added to `totals`.
  uint32_t first_partial = 0;
  size_t most_partials = 0;
  AlignedVector<double> registers;  // [step][kBlockRows], for the last block.
  AlignedVector<int8_t> bins;       // [block][slot][kBlockRows]
  AlignedVector<int8_t> sets;       // [set][kBlockRows]; see Sweeps.
  AlignedVector<double> margins;    // [output][pitch]
  AlignedVector<double> targets;    // [output][pitch]
  AlignedVector<float> partials;    // [partial][pitch]
  AlignedVector<double> totals;     // [cell sum][pitch], of the partials before the first.
  AlignedVector<double> walked;     // Partials, during a walk against a background.
  AlignedVector<float> stack;       // Of whichever kernel is running.
  AlignedVector<int32_t> row_bins;  // [row][slot], for ExplainEachRow.
  AlignedVector<int32_t> ways;      // One row's way at each place of a TreeGroup.
  Fault faults[kTileRows];
};

// The kernels for one instruction set.
struct VectorKernels {
  int64_t instruction_set;  // One of Highway's targets.
  // Runs the preprocessing. Fills registers and faults, and the parts' counts and flags.
  void (*run_steps)(const Plan&, const StepList&, const KnownCodes&, std::span<const Part>, Block);
  // Fills bins from registers.
  void (*bin)(const Plan&, const NarrowCuts&, Block);
  // Adds a sweep's trees to the margins.
  void (*predict)(const Plan&, const Sweeps&, const Sweep&, Tile&);
  // Fills the partials of a slice that has answers.
  void (*look_up_answers)(const Plan&, const Slice&, Tile&);
  // Fills one slice's partials with path-dependent contributions, with a row in each lane.
  void (*explain_tile)(const Plan&, const Slice&, Tile&);
  // Fills the partials of one of a PairPlan's slices with path-dependent pairs.
  void (*explain_pairs)(const Plan&, const PairView&, const Slice&, Tile&);
  // Fills a group's partials for one output from row_bins, with a split in each lane.
  void (*explain_group)(const Plan&, const Levels&, const TreeGroup&, uint32_t output, Tile&);
  // Adds the trees that have tables to the slice's partials.
  void (*look_up_leaves)(const Plan&, const Background&, const Slice&, Tile&);
  // Adds the other trees of these slices to `walked`. Returns false if it was told to stop.
  bool (*walk_background)(const Plan&, const Explainer&, std::span<const Slice>, Tile&, Pause);
  // Makes room for the partials from `end` on, by adding those before it to the totals.
  void (*fold_partials)(const CellSums&, uint32_t end, Tile&);
  // Sums the totals and partials into each row's answer, `cells[row]`, which must start as zeros.
  void (*sum_cells)(const CellSums&, const Tile&, float* const* cells);
};

// Returns the kernels for the best instruction set that the CPU has.
const VectorKernels& Vectorised();

// These fill the partials with interventional contributions, or one slice's with such pairs.
// They return false if `pause` told them to stop.
bool Intervene(const Plan& plan, const Explainer& explainer, Tile& tile, Pause pause);
bool IntervenePairs(const Plan& plan, const Explainer& explainer, const Slice& slice, Tile& tile,
                    Pause pause);

}  // namespace understory::cpu
