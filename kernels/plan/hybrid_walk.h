// Interventional SHAP by walking the trees, on the CPU or GPU. A *hybrid* takes each player's value
// from either the explained row or one background row, and the walk visits only the nodes that some
// hybrid reaches. It does what leaf tables cannot: long paths, pairs, and units other than margin.
//
// Where the two rows take different children and the split's player is not yet tied to either row,
// the walk *forks*: it follows the explained row, and then returns to follow the background row. If
// each player is known with probability t, a leaf that needs `a` players from the explained row and
// `b` from the other row has chance t^a (1 - t)^b, whose slopes integrate to beta functions.
#pragma once

#include <cstdint>

#include "kernels/plan/leaf_tables.h"
#include "kernels/plan/pair_steps.h"
#include "kernels/plan/unit.h"

namespace understory {

// The row being explained, and the unit that its contributions are in.
struct WalkedRow {
  const int8_t* bins;
  int64_t pitch;  // The bin in slot i is bins[i * pitch].
  Unit unit;
  Link link;
  double margin;  // The row's margin for the slice's output.
  double target;  // Its label for that output, which only a loss reads.
};

// Walks trees of depth up to kDepth, for one thread. With kPairs it sums pairs instead of players.
template <int kDepth, bool kPairs>
class HybridWalk {
 public:
  // Keeps references to its arguments. Accumulator i is sums[i * pitch].
  UNDERSTORY_HOST_DEVICE HybridWalk(const TreesView& plan, const BackgroundView& background,
                                    const PairView& pairs, const WalkedRow& row, double* sums,
                                    int64_t pitch)
      : plan_(plan),
        background_(background),
        pairs_(pairs),
        row_(row),
        sums_(sums),
        pitch_(pitch) {}

  // Adds the contributions against background row `other`, skipping trees that tables cover.
  UNDERSTORY_HOST_DEVICE void Add(const Slice& slice, int64_t other) {
    const double margin = background_.margins[slice.output * background_.rows + other];
    weight_ = background_.weights[other] *
              Rescale(row_.unit, row_.link, margin, row_.margin, row_.target);
    const bool all = kPairs || row_.unit != Unit::kMargin;
    for (uint32_t i = slice.first_tree; i < slice.first_tree + slice.trees; ++i) {
      if (all || !background_.has_tables[i]) Walk(plan_.trees[i], slice.output, other);
    }
  }

 private:
  enum Side : uint8_t { kRow, kOther, kFree };    // Which row a player's value comes from, if any.
  static constexpr int kTotals = kPairs ? 3 : 2;  // Index i is for i players on side kOther.

  struct Fork {
    int32_t split;
    int32_t second;  // The child that the background row takes.
    Side side;
    double marks[kPairs ? 2 : 1];  // This side's totals at the time of Enter.
  };

  UNDERSTORY_HOST_DEVICE double Beta(int p, int q) const {
    return background_.beta[(p + 2) * background_.beta_pitch + q + 2];
  }

  UNDERSTORY_HOST_DEVICE void AtLeaf(double value, int a, int b) {
    if constexpr (kPairs) {
      const int more = pairs_.taylor ? 1 : 0;
      if (!pairs_.taylor) value /= 2;
      totals_[0] += value * Beta(a - 2, b + more);
      totals_[1] -= value * Beta(a - 1, b - 1 + more);
      totals_[2] += value * Beta(a, b - 2 + more);
    } else {
      totals_[0] += value * Beta(a - 1, b);
      totals_[1] -= value * Beta(a, b - 1);
    }
  }

  UNDERSTORY_HOST_DEVICE void Enter(Fork& fork, Side side, const Split& split) {
    fork.side = sides_[split.depth() + 1] = side;
    for (int i = 0; i < kTotals - 1; ++i) fork.marks[i] = totals_[side + i];
  }

  // Gives the fork's player, or its pairs, what the leaves have added to the totals since Enter.
  UNDERSTORY_HOST_DEVICE void Leave(const Fork& fork, uint32_t index) {
    if constexpr (kPairs) {
      for (uint32_t i = pairs_.first_step[index]; i < pairs_.first_step[index + 1]; ++i) {
        const PairStep step = pairs_.steps[i];
        const Side above = sides_[step.level];
        if (above == kFree) continue;
        sums_[step.accumulator * pitch_] +=
            weight_ * (totals_[fork.side + above] - fork.marks[above]);
      }
    } else {
      sums_[plan_.splits[index].accumulator * pitch_] +=
          weight_ * (totals_[fork.side] - fork.marks[0]);
    }
  }

  UNDERSTORY_HOST_DEVICE void Walk(const FlatTree& tree, uint32_t output, int64_t other) {
    const Split* splits = plan_.splits + tree.first_split;
    const double* values = plan_.values + tree.FirstValue(output);
    for (double& total : totals_) total = 0;
    sides_[0] = kFree;
    int forks = 0;
    int from_other = 0;
    for (int32_t node = 0;;) {
      while (node >= 0) {
        const Split& split = splits[node];
        const int32_t children[] = {split.if_false, split.if_true};
        const int32_t ours = children[split.Test(row_.bins[split.slot * row_.pitch])];
        const int32_t theirs =
            children[split.Test(background_.bins[split.slot * background_.rows + other])];
        const Side side = sides_[split.depth() + 1] = sides_[split.above_level];
        if (side == kFree && ours != theirs) {
          Fork& fork = forks_[forks++];
          fork.split = node;
          fork.second = theirs;
          Enter(fork, kRow, split);
        }
        node = side == kOther ? theirs : ours;
      }
      AtLeaf(values[~node], forks - from_other, from_other);
      for (; forks > 0 && forks_[forks - 1].side == kOther; --forks, --from_other) {
        Leave(forks_[forks - 1], tree.first_split + forks_[forks - 1].split);
      }
      if (forks == 0) return;
      Fork& fork = forks_[forks - 1];
      Leave(fork, tree.first_split + fork.split);
      Enter(fork, kOther, splits[fork.split]);
      ++from_other;
      node = fork.second;
    }
  }

  const TreesView& plan_;
  const BackgroundView& background_;
  const PairView& pairs_;
  const WalkedRow& row_;
  double* const sums_;
  const int64_t pitch_;
  double weight_ = 0;
  double totals_[kTotals] = {};
  Side sides_[kDepth + 1];  // By level, for the player of the split at that level.
  Fork forks_[kDepth];
};

}  // namespace understory
