#include "kernels/plan/tree_compiler.h"

#include <algorithm>
#include <utility>

#include "kernels/plan/symmetric.h"

namespace understory {

TreeCompiler::TreeCompiler(const Model& model, const Binner& binner,
                           std::span<const uint32_t> inputs, Plan& plan)
    : model_(model),
      binner_(binner),
      inputs_(inputs),
      plan_(plan),
      edges_(model.program.players().size()),
      uses_(edges_.size()) {}

void TreeCompiler::Add(const Tree& tree, AccumulatorOf accumulator_of) {
  tree_ = &tree;
  leaves_ = 0;
  flat_ = {
      .first_split = static_cast<uint32_t>(plan_.splits.size()),
      .first_value = static_cast<uint32_t>(plan_.values.size()),
      .first_output = static_cast<uint32_t>(tree.first_output),
      .outputs = static_cast<uint32_t>(tree.outputs),
      .first_linear = tree.linear.empty() ? -1 : static_cast<int32_t>(plan_.linear_leaves.size()),
      .symmetric_levels = static_cast<uint32_t>(SymmetricLevels(tree))};
  // A path with d players has a polynomial of degree d - 1 to integrate.
  flat_.points = (CountSplitsAndPlayers(tree.nodes[0]) + 1) / 2;
  rule_ = &RuleOf(flat_.points);
  flat_.first_weights = rule_->first_weights;
  plan_.values.resize(plan_.values.size() + static_cast<size_t>(flat_.leaves()) * flat_.outputs);
  AddNode(tree.nodes[0], 0, 1, accumulator_of);
  if (GetsAnswers(tree)) AddAnswers(flat_, plan_);
  plan_.trees.push_back(flat_);
}

// Counts the splits, and returns the most new players on any path down from the node.
int TreeCompiler::CountSplitsAndPlayers(const Node& node) {
  if (node.is_leaf()) return 0;
  ++flat_.splits;
  int32_t& uses = uses_[PlayerOf(node)];
  ++uses;
  const int below = std::max(CountSplitsAndPlayers(tree_->nodes[node.left]),
                             CountSplitsAndPlayers(tree_->nodes[node.right]));
  --uses;
  return below + (uses == 0 ? 1 : 0);
}

const TreeCompiler::Rule& TreeCompiler::RuleOf(int points) {
  const auto [entry, is_new] = rules_.try_emplace(points);
  Rule& rule = entry->second;
  if (!is_new) return rule;
  rule.points = GaussLegendre(points);
  rule.plain_curve = AddCurve(rule.points, 1);
  rule.first_weights = plan_.weights.size();
  for (int q = 0; q < points; ++q) {
    if (q % kPassPoints == 0) plan_.weights.emplace_back();
    plan_.weights.back().at[q % kPassPoints] = static_cast<float>(rule.points[q].weight);
  }
  return rule;
}

uint32_t TreeCompiler::AddCurve(std::span<const QuadraturePoint> points, double share) {
  const uint32_t first = plan_.curves.size();
  for (size_t q = 0; q < points.size(); ++q) {
    if (q % kPassPoints == 0) plan_.curves.emplace_back();
    const double t = points[q].t;
    const double follows = t + share * (1 - t);
    plan_.curves.back().tau.at[q % kPassPoints] = static_cast<float>(t / follows);
    plan_.curves.back().dtau.at[q % kPassPoints] = static_cast<float>(share / (follows * follows));
  }
  return first;
}

int32_t TreeCompiler::AddNode(const Node& node, int cell, double reach,
                              AccumulatorOf accumulator_of) {
  if (node.is_leaf()) return AddLeaf(node, reach);
  const BinTest test = binner_.TestOf(*tree_, node);
  // Each child and its share of the cover, indexed by the test's outcome.
  std::pair<int32_t, double> sides[] = {{node.left, tree_->LeftShare(node)},
                                        {node.right, tree_->RightShare(node)}};
  if (test.true_is_left) std::swap(sides[0], sides[1]);
  const bool light = sides[1].second < sides[0].second;

  Edge& edge = edges_[PlayerOf(node)];
  if (edge.level != 0 && edge.curve < 0) edge.curve = AddCurve(rule_->points, edge.share);
  const Edge above = edge;
  Split split{.slot = test.slot,
              .mask = test.mask,
              .limit = test.limit,
              .share = static_cast<float>(sides[light].second),
              .accumulator = accumulator_of(PlayerOf(node)),
              .curve = above.level == 0 ? rule_->plain_curve : static_cast<uint32_t>(above.curve),
              .cell = static_cast<uint16_t>(cell),
              .above_level = above.level,
              .above_way = above.way,
              .way_if_true = light ? kGoesLight : kGoesHeavy};
  const size_t index = plan_.splits.size();
  plan_.splits.emplace_back();
  const int level = cell / 2 + 1;
  for (const bool outcome : {false, true}) {
    const auto [child, share] = sides[outcome];
    const bool is_light = outcome == light;
    // Level 256 wraps to 0, which is harmless because only leaves lie below it.
    edge = {static_cast<uint8_t>(level), is_light ? kGoesLight : kGoesHeavy, above.share * share};
    (outcome ? split.if_true : split.if_false) =
        AddNode(tree_->nodes[child], 2 * level + (is_light ? 0 : 1), reach * share, accumulator_of);
  }
  edge = above;
  plan_.splits[index] = split;
  return index - flat_.first_split;
}

int32_t TreeCompiler::AddLeaf(const Node& leaf, double reach) {
  for (int output = tree_->first_output; output < tree_->first_output + tree_->outputs; ++output) {
    const double value = model_.forest.Weight(*tree_, output) * tree_->value(leaf, output);
    plan_.values[flat_.FirstValue(output) + leaves_] = value;
    plan_.baseline[output] += reach * value;
  }
  if (!tree_->linear.empty()) {
    const LinearLeaf& linear = tree_->linear[leaf.index];
    const double weight = model_.forest.Weight(*tree_, tree_->first_output);
    plan_.linear_leaves.push_back({weight * linear.constant,
                                   static_cast<uint32_t>(plan_.linear_terms.size()),
                                   static_cast<uint32_t>(linear.terms.size())});
    for (const LinearLeaf::Term& term : linear.terms) {
      plan_.linear_terms.push_back({weight * term.coefficient, inputs_[term.feature]});
    }
  }
  return ~static_cast<int32_t>(leaves_++);
}

}  // namespace understory
