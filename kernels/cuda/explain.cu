// The kernel for path-dependent SHAP. A block takes one slice of trees. Each of a row's helpers
// (see grid.h) walks some of those trees, by following the lists of moves that tours.h describes.
#include "kernels/cuda/launch.h"
#include "kernels/cuda/thread_math.h"

namespace understory::cuda {
namespace {

// Enough for any subtree of depth 4. Higher cells are in global memory.
constexpr uint32_t kSharedCells = 6;
constexpr uint32_t kMostWarps = 8;  // In a block.

// One thread's part of an array that is interleaved with those of its neighbours. No array of a
// pass has 2^32 elements.
template <typename T>
struct Interleaved {
  UNDERSTORY_DEVICE T& operator[](uint32_t index) const { return first[index * stride]; }

  T* first;
  uint32_t stride = kWarp;
};

struct Stack {
  UNDERSTORY_DEVICE Points Load(uint32_t cell) const {
    if (cell < kSharedCells) return low[cell];
    return high[cell - kSharedCells];
  }
  UNDERSTORY_DEVICE void Store(uint32_t cell, Points points) const {
    if (cell < kSharedCells) {
      low[cell] = points;
    } else {
      high[cell - kSharedCells] = points;
    }
  }

  Interleaved<Points> low;
  Interleaved<Points> high;
  Interleaved<int8_t> ways;  // By level, for the splits above.
};

// One round of quadrature points over one tree, for one row.
struct TourWalker {
  UNDERSTORY_DEVICE void Apply(const Move& move) {
    if (move.kind == Move::kDown) return Down(move);
    if (move.kind == Move::kTip) {
      Rise(move, WayAt(move), carried, Leaf(move.light_leaf), Leaf(move.heavy_leaf));
    } else {
      const Points light = move.light_leaf >= 0   ? Leaf(move.light_leaf)
                           : move.heavy_leaf >= 0 ? carried
                                                  : stack.Load(move.cell + 1);
      Rise(move, stack.ways[move.level], stack.Load(move.cell), light,
           move.heavy_leaf >= 0 ? Leaf(move.heavy_leaf) : carried);
    }
    if (move.across == 0) return;
    const Points heavy = stack.Load(move.across);
    stack.Store(move.across, carried);
    carried = heavy;
  }

  UNDERSTORY_DEVICE int WayAt(const Move& move) const {
    const bool test = (__ldg(&bins[move.slot]) & move.mask) > move.limit;
    if (stack.ways[move.above_level] != move.above_way) return 0;
    return test ? move.way_if_true : -move.way_if_true;
  }

  UNDERSTORY_DEVICE Points Leaf(uint32_t leaf) const {
    const float value = __ldg(values + leaf);
    return {{value, value, value, value}};
  }

  UNDERSTORY_DEVICE void Down(const Move& move) {
    const int way = WayAt(move);
    const float surprise = Surprise<float>(way, -move.share, 1 - move.share);
    const Points tau = ReadOnly(curves[move.curve].tau);
    stack.ways[move.level] = way;
    stack.Store(move.cell, carried);
    Points heavy;
    for (int q = 0; q < kPassPoints; ++q) {
      Descend(carried.at[q], Chance(move.share, tau.at[q], surprise), carried.at[q], heavy.at[q]);
    }
    if (move.light_leaf >= 0) {
      carried = heavy;
    } else if (move.heavy_leaf < 0) {
      stack.Store(move.cell + 1, heavy);
    }
  }

  UNDERSTORY_DEVICE void Rise(const Move& move, int way, Points reach, Points light, Points heavy) {
    const float surprise = Surprise<float>(way, -move.share, 1 - move.share);
    const Curve curve = ReadOnly(curves[move.curve]);
    float slope = 0;
    for (int q = 0; q < kPassPoints; ++q) {
      carried.at[q] = Ascend(reach.at[q], Chance(move.share, curve.tau.at[q], surprise),
                             curve.dtau.at[q], light.at[q], heavy.at[q], slope);
    }
    float& sum = sums[move.accumulator];
    sum = MulAdd(slope, surprise, sum);
  }

  Stack stack;
  Interleaved<const int8_t> bins;
  Interleaved<float> sums;
  const Curve* curves;
  const float* values;
  Points carried;
};

// Each helper sums on its own, and they add their sums in a fixed order at the end.
struct ExplainSlices {
  using HasBarriers = void;

  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    const Slice slice = plan.slices[thread.item];
    if (thread.has_row) AddTours(thread, slice);
    __syncthreads();
    if (!thread.has_row || (thread.helpers == 1 && slice.accumulators > plan.tours.shared_sums)) {
      return;
    }
    for (uint32_t i = thread.helper; i < slice.accumulators; i += thread.helpers) {
      float sum = 0;
      for (uint32_t helper = 0; helper < thread.helpers; ++helper) {
        sum += SumsOf(thread, slice, helper)[i];
      }
      pass.partials[(slice.first_partial + i) * pass.pitch + thread.row] = sum;
    }
  }

  // In global memory a helper has a column of its own, after those of the helpers before it.
  UNDERSTORY_DEVICE Interleaved<float> SumsOf(const Thread& thread, const Slice& slice,
                                              uint32_t helper) const {
    if (slice.accumulators > plan.tours.shared_sums) {
      return {pass.partials + slice.first_partial * pass.pitch + helper * pass.rows + thread.row,
              static_cast<uint32_t>(pass.pitch)};
    }
    return Shared<float>(thread, helper, shared_cells * sizeof(Points));
  }

  UNDERSTORY_DEVICE Stack StackOf(const Thread& thread) const {
    const int64_t first_high = int64_t{thread.item} * (plan.tours.cells - shared_cells);
    return {Shared<Points>(thread, thread.helper, 0),
            {pass.stacks + first_high * pass.pitch + thread.helper * pass.rows + thread.row,
             static_cast<uint32_t>(pass.pitch)},
            Shared<int8_t>(thread, thread.helper,
                           shared_cells * sizeof(Points) + plan.tours.shared_sums * sizeof(float))};
  }

  // Each warp has its cells, then its sums, then its ways. `before` counts one thread's bytes.
  template <typename T>
  UNDERSTORY_DEVICE Interleaved<T> Shared(const Thread& thread, uint32_t helper,
                                          uint32_t before) const {
    const uint32_t index = helper * thread.block_rows + thread.row_in_block;
    return {reinterpret_cast<T*>(thread.shared + (index / kWarp * thread_bytes + before) * kWarp) +
            index % kWarp};
  }

  UNDERSTORY_DEVICE void AddTours(const Thread& thread, const Slice& slice) const {
    TourWalker walker{StackOf(thread),
                      {pass.bins + thread.row, static_cast<uint32_t>(pass.pitch)},
                      SumsOf(thread, slice, thread.helper)};
    walker.stack.ways[0] = kGoesLight;
    for (uint32_t i = 0; i < slice.accumulators; ++i) walker.sums[i] = 0;
    for (uint32_t i = thread.helper; i < slice.trees * plan.tours.rounds; i += thread.helpers) {
      const uint32_t index = slice.first_tree + i % slice.trees;
      const uint32_t round = i / slice.trees;
      const FlatTree& tree = plan.forest.trees[index];
      if (tree.has_answers() && round == 0) AddAnswer(tree, slice.output, walker);
      if (tree.has_answers() || round * kPassPoints >= tree.points) continue;
      walker.curves = plan.forest.curves + round;
      walker.values = plan.forest.shap_values + tree.FirstValue(slice.output);
      walker.carried = plan.forest.weights[tree.first_weights + round];
      const Move* end = plan.moves + plan.tour_starts[index + 1];
      for (const Move* move = plan.moves + plan.tour_starts[index]; move != end; ++move) {
        walker.Apply(ReadOnly(*move));
      }
    }
  }

  UNDERSTORY_DEVICE void AddAnswer(const FlatTree& tree, uint32_t output,
                                   const TourWalker& walker) const {
    const uint32_t leaf = FindLeaf(tree, plan.forest.splits, walker.bins.first, pass.pitch);
    const float* answer = plan.forest.answers + tree.FirstAnswer(output, leaf);
    for (uint32_t i = 0; i < tree.symmetric_levels; ++i) {
      walker.sums[plan.forest.splits[tree.first_split + i].accumulator] += answer[i];
    }
  }

  DevicePlan plan;
  DevicePass pass;
  uint32_t shared_cells;
  uint32_t thread_bytes;  // Of shared memory.
};

}  // namespace

int64_t StackBytes(const TourSizes& tours) {
  return (tours.cells - std::min(tours.cells, kSharedCells)) * sizeof(Points);
}

Grid ExplainGrid(const DevicePlan& plan, int64_t rows, int64_t most_columns, int warps) {
  const size_t thread_bytes = std::min(plan.tours.cells, kSharedCells) * sizeof(Points) +
                              plan.tours.shared_sums * sizeof(float) + plan.tours.levels;
  const uint32_t fitting = std::min<size_t>(kMaxSharedBytes / kWarp / thread_bytes, kMostWarps);
  const uint32_t most =
      std::min<int64_t>({std::bit_ceil(plan.tours.tours), fitting, most_columns / rows});
  // Helpers take different branches, so each has a warp of its own, however few the rows.
  Grid grid = Grid::WithHelpers(std::max<int64_t>(rows, kWarp), plan.slice_count, most, kMostWarps);
  grid.rows = rows;
  grid.block_rows = std::clamp<int64_t>(std::min<uint32_t>(warps, fitting) / grid.helpers, 1,
                                        (rows - 1) / kWarp + 1) *
                    kWarp;
  grid.shared_bytes = thread_bytes * grid.threads();
  return grid;
}

absl::Status LaunchExplain(Stream& stream, const Grid& grid, const DevicePlan& plan,
                           const DevicePass& pass) {
  return Launch(stream, grid,
                ExplainSlices{plan, pass, std::min(plan.tours.cells, kSharedCells),
                              static_cast<uint32_t>(grid.shared_bytes / grid.threads())});
}

}  // namespace understory::cuda
