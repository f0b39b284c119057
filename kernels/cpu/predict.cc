// Margins: finds each row's leaf in each tree, and adds the leaves' values in float64.

#include <algorithm>

#include "kernels/cpu/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/predict.cc"
#include "hwy/foreach_target.h"  // Must come before highway.h.
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace understory::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int kWalkedTogether = 8;

// Tests every split for every row, without a branch. A row is known by the first leaf below the
// node where it stands, and in preorder a split comes after all those that lead to it.
void Sweep(const Split* splits, uint32_t count, const int8_t* bins, uint8_t* leaves) {
  const hn::ScalableTag<int8_t> d;
  constexpr int kLanes = hn::MaxLanes(d);
  hn::Vec<decltype(d)> at[kTileRows / kLanes];
  for (auto& lanes : at) lanes = hn::Zero(d);
  for (const Split& split : std::span(splits, count)) {
    const int8_t* bin = bins + size_t{split.slot} * kTileRows;
    const auto mask = hn::Set(d, split.mask);
    const auto limit = hn::Set(d, split.limit);
    const auto here = hn::Set(d, static_cast<int8_t>(split.first_leaf));
    const auto there = hn::Set(d, static_cast<int8_t>(split.true_leaf));
    for (int i = 0; i < kTileRows / kLanes; ++i) {
      const auto passes = (hn::Load(d, bin + i * kLanes) & mask) > limit;
      at[i] = hn::IfThenElse(hn::And(passes, at[i] == here), there, at[i]);
    }
  }
  for (int i = 0; i < kTileRows / kLanes; ++i) {
    hn::Store(at[i], d, reinterpret_cast<int8_t*>(leaves) + i * kLanes);
  }
}

// Walks several rows at once, so that their loads overlap. One that has arrived rereads the root.
void Walk(const Split* splits, const int8_t* bins, int rows, uint32_t* leaves) {
  for (int first = 0; first < rows; first += kWalkedTogether) {
    int32_t nodes[kWalkedTogether] = {};
    for (int32_t all = 0; all >= 0;) {
      all = -1;
      for (int i = 0; i < kWalkedTogether; ++i) {
        const int32_t arrived = nodes[i] >> 31;
        const Split& split = splits[nodes[i] & ~arrived];
        const int32_t passes =
            -int32_t{split.Test(bins[size_t{split.slot} * kTileRows + first + i])};
        const int32_t next = (split.if_true & passes) | (split.if_false & ~passes);
        nodes[i] = (nodes[i] & arrived) | (next & ~arrived);
        all &= nodes[i];
      }
    }
    for (int i = 0; i < kWalkedTogether; ++i) leaves[first + i] = ~nodes[i];
  }
}

template <typename Leaf>
void AddLeaves(const Plan& plan, const FlatTree& tree, const Leaf* leaves, Tile& tile) {
  const int rows = tile.rows;
  for (uint32_t output = tree.first_output; output < tree.first_output + tree.outputs; ++output) {
    const double* values = &plan.values[tree.FirstValue(output)];
    double* HWY_RESTRICT margins = &tile.margins[size_t{output} * kTileRows];
    if (tree.first_linear < 0) {
      for (int row = 0; row < rows; ++row) margins[row] += values[leaves[row]];
      continue;
    }
    for (int row = 0; row < rows; ++row) {
      margins[row] +=
          LinearValue(plan.linear_leaves[tree.first_linear + leaves[row]], plan.linear_terms.data(),
                      plan.reading, tile.registers.data() + row, kTileRows, values[leaves[row]]);
    }
  }
}

void PredictOnTarget(const Plan& plan, Tile& tile) {
  for (int64_t output = 0; output < plan.outputs(); ++output) {
    std::fill_n(&tile.margins[output * kTileRows], tile.rows, plan.constants[output]);
  }
  HWY_ALIGN uint8_t swept[kTileRows];
  uint32_t walked[kTileRows];
  for (const FlatTree& tree : plan.trees) {
    const Split* splits = plan.splits.data() + tree.first_split;
    if (tile.rows < kWalkedTogether) {
      for (int row = 0; row < tile.rows; ++row) {
        walked[row] = FindLeaf(tree, plan.splits.data(), tile.bins.data() + row, kTileRows);
      }
      AddLeaves(plan, tree, walked, tile);
    } else if (tree.leaves() <= kMaxSweptLeaves) {
      Sweep(splits, tree.splits, tile.bins.data(), swept);
      AddLeaves(plan, tree, swept, tile);
    } else {
      Walk(splits, tile.bins.data(), tile.rows, walked);
      AddLeaves(plan, tree, walked, tile);
    }
  }
}

}  // namespace
}  // namespace understory::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace understory::cpu {

HWY_EXPORT(PredictOnTarget);

void Predict(const Plan& plan, Tile& tile) { HWY_DYNAMIC_DISPATCH(PredictOnTarget)(plan, tile); }

}  // namespace understory::cpu
#endif
