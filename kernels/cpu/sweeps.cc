#include "kernels/cpu/sweeps.h"

#include <algorithm>

namespace understory::cpu {
namespace {

constexpr uint32_t kMostSweptLeaves = 256;

uint32_t FourTimes(uint8_t byte) { return byte * 0x01010101u; }

// Writes every kSweptTrees-th step.
void WriteTree(std::span<const Split> splits, std::span<SweepStep> steps) {
  const auto first_leaf = [&](int32_t node) {
    return node < 0 ? FourTimes(~node) : steps[static_cast<size_t>(node) * kSweptTrees].from;
  };
  for (size_t i = splits.size(); i-- > 0;) {
    const Split& split = splits[i];
    steps[i * kSweptTrees] = {split.slot, FourTimes(split.mask), FourTimes(split.limit),
                              first_leaf(split.if_false), first_leaf(split.if_true)};
  }
}

}  // namespace

Sweeps Sweeps::Of(std::span<const FlatTree> trees, std::span<const Split> splits) {
  Sweeps made;
  for (uint32_t i = 0; i < trees.size(); ++i) {
    if (trees[i].leaves() > kMostSweptLeaves) continue;
    const Sweep* last = made.sweeps.empty() ? nullptr : &made.sweeps.back();
    if (last == nullptr || last->trees == kSweptTrees || last->first_tree + last->trees != i) {
      made.sweeps.push_back({.first_tree = i});
    }
    Sweep& sweep = made.sweeps.back();
    ++sweep.trees;
    sweep.rounds = std::max(sweep.rounds, trees[i].splits);
  }
  for (Sweep& sweep : made.sweeps) {
    sweep.first_step = made.steps.size();
    made.steps.resize(made.steps.size() + size_t{sweep.rounds} * kSweptTrees);
    for (uint32_t t = 0; t < sweep.trees && sweep.rounds > 0; ++t) {
      const FlatTree& tree = trees[sweep.first_tree + t];
      WriteTree(splits.subspan(tree.first_split, tree.splits),
                std::span(made.steps).subspan(sweep.first_step + t));
    }
  }
  made.steps.shrink_to_fit();
  return made;
}

}  // namespace understory::cpu
