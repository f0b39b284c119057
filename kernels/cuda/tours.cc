#include "kernels/cuda/tours.h"

#include <algorithm>

#include "kernels/plan/plan.h"

namespace understory::cuda {
namespace {

// The most accumulators that a thread keeps in shared memory. More would leave room for too few
// warps.
constexpr uint32_t kMostSharedSums = 40;

// Appends the moves through a split and all below it, and returns how many cells they need.
uint32_t AddMoves(const Split* splits, int32_t index, std::vector<Move>& moves) {
  if (index < 0) return 0;
  const Split& split = splits[index];
  const int children = (split.light() >= 0) + (split.heavy() >= 0);
  const auto add = [&](Move::Kind kind) {
    moves.push_back({split.slot, split.accumulator, split.curve, split.share, ~split.light(),
                     ~split.heavy(), 0, 0, kind, split.depth() + 1u, split.above_level, split.mask,
                     split.limit, split.way_if_true, split.above_way});
    return moves.size() - 1;
  };
  const size_t down = add(children == 0 ? Move::kTip : Move::kDown);
  if (children == 0) return 0;
  const uint32_t light = AddMoves(splits, split.light(), moves);
  const size_t last_of_light = moves.size() - 1;
  const uint32_t below = std::max(light, AddMoves(splits, split.heavy(), moves));
  for (const size_t own : {down, add(Move::kUp)}) moves[own].cell = below;
  if (children == 2) moves[last_of_light].across = below + 1;
  return below + children;
}

}  // namespace

Tours::Tours(const Plan& plan) : starts{0}, sizes{.levels = std::max(plan.depth, 1) + 0u} {
  for (const FlatTree& tree : plan.trees) {
    if (plan.unexplainable.empty() && tree.splits > 0 && !tree.has_answers()) {
      sizes.cells = std::max(sizes.cells, AddMoves(&plan.splits[tree.first_split], 0, moves));
      sizes.rounds = std::max(sizes.rounds, (tree.points + kPassPoints - 1) / kPassPoints);
    }
    starts.push_back(moves.size());
  }
  for (const Slice& slice : plan.slices) {
    sizes.tours = std::max(sizes.tours, slice.trees * sizes.rounds);
    if (slice.accumulators > kMostSharedSums) continue;
    sizes.shared_sums = std::max(sizes.shared_sums, slice.accumulators);
  }
}

}  // namespace understory::cuda
