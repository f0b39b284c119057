// Converts a forest's trees to the flat form of trees.h, one at a time, and appends them to a plan
// with the quadrature constants of each split.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "kernels/plan/binner.h"
#include "kernels/plan/plan.h"
#include "kernels/plan/quadrature.h"

namespace understory {

// Keeps references to all of its arguments.
class TreeCompiler {
 public:
  using AccumulatorOf = absl::FunctionRef<uint32_t(uint32_t player)>;

  // `inputs` gives the register of each feature that the trees use.
  TreeCompiler(const Model& model, const Binner& binner, std::span<const uint32_t> inputs,
               Plan& plan);

  // Also adds the tree's expected value to the plan's baseline.
  void Add(const Tree& tree, AccumulatorOf accumulator_of);

 private:
  // For one player, its nearest edge above the current node. Level 0 means that it has none.
  struct Edge {
    uint8_t level = 0;
    int8_t way = kGoesLight;
    double share = 1;    // The product of the cover shares of all of that player's edges so far.
    int64_t curve = -1;  // Made when a split first needs it.
  };

  struct Rule {
    std::vector<QuadraturePoint> points;
    uint32_t first_weights = 0;
    uint32_t plain_curve = 0;  // For a player's first split on a path.
  };

  uint32_t PlayerOf(const Node& split) const {
    return model_.program.features()[split.feature].player;
  }
  int CountSplitsAndPlayers(const Node& node);
  const Rule& RuleOf(int points);
  uint32_t AddCurve(std::span<const QuadraturePoint> points, double share);
  int32_t AddNode(const Node& node, int cell, double reach, AccumulatorOf accumulator_of);
  int32_t AddLeaf(const Node& leaf, double reach);

  const Model& model_;
  const Binner& binner_;
  const std::span<const uint32_t> inputs_;
  Plan& plan_;
  absl::flat_hash_map<int, Rule> rules_;
  std::vector<Edge> edges_;    // By player.
  std::vector<int32_t> uses_;  // By player: its splits above the current node.

  // The tree being added.
  const Tree* tree_ = nullptr;
  const Rule* rule_ = nullptr;
  FlatTree flat_;
  uint32_t leaves_ = 0;
};

}  // namespace understory
