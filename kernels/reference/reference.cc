#include "kernels/reference/reference.h"

#include <algorithm>
#include <cmath>

#include "absl/container/inlined_vector.h"

namespace understory::reference {
namespace {

// All that matters about one player on the path to a leaf.
struct Condition {
  uint32_t player;
  double share = 1;    // The chance of passing its edges if it is unknown.
  double follows = 1;  // The chance of passing them if it is known: 0 or 1.
};

// With an entry for each player on a path. Under a sanitizer, allocating these is most of a test.
template <typename Entry>
using ByPlayer = absl::InlinedVector<Entry, 8>;

// The Shapley values of the game in which a leaf of value 1 is reached by passing all conditions.
// A coalition of k among the n - 1 other players has weight k! (n - 1 - k)! / n!. Coalitions are
// summed by size: `before` over the players ahead of this one, and `after` over those behind it.
ByPlayer<double> PathShapley(const ByPlayer<Condition>& path) {
  const size_t n = path.size();
  // after[i][k]: the weighted sum over coalitions of players past i, when k others are known too.
  ByPlayer<ByPlayer<double>> after(n, ByPlayer<double>(n));
  for (size_t k = 0; k < n; ++k) {
    after[n - 1][k] = k == 0 ? 1.0 / n : after[n - 1][k - 1] * k / (n - k);
  }
  for (size_t i = n - 1; i > 0 && i < n; --i) {
    for (size_t k = 0; k < i; ++k) {
      after[i - 1][k] = path[i].share * after[i][k] + path[i].follows * after[i][k + 1];
    }
  }
  ByPlayer<double> values(n);
  ByPlayer<double> before = {1};
  for (size_t i = 0; i < n; ++i) {
    for (size_t k = 0; k <= i; ++k) {
      values[i] += before[k] * after[i][k] * (path[i].follows - path[i].share);
    }
    before.push_back(0);
    for (size_t k = i + 1; k > 0; --k) {
      before[k] = before[k] * path[i].share + before[k - 1] * path[i].follows;
    }
    before[0] *= path[i].share;
  }
  return values;
}

// Calls visit(leaf, path) for each leaf below the node.
template <typename Visit>
void ForEachPath(const Model& model, const Tree& tree, const Node& node,
                 std::span<const double> features, const ByPlayer<Condition>& path,
                 const Visit& visit) {
  if (node.is_leaf()) return visit(node, path);
  const uint32_t player = model.program.features()[node.feature].player;
  const bool goes_left = GoesLeft(model.forest, tree, node, features[node.feature]);
  for (const bool left : {true, false}) {
    ByPlayer<Condition> longer = path;
    auto condition = std::ranges::find(longer, player, &Condition::player);
    if (condition == longer.end()) condition = longer.insert(condition, {player});
    condition->share *= left ? tree.LeftShare(node) : tree.RightShare(node);
    condition->follows *= left == goes_left;
    ForEachPath(model, tree, tree.nodes[left ? node.left : node.right], features, longer, visit);
  }
}

double LeafValue(const Forest& forest, const Tree& tree, const Node& leaf, int output,
                 std::span<const double> features) {
  if (tree.linear.empty()) return tree.value(leaf, output);
  double value = tree.linear[leaf.index].constant;
  for (const LinearLeaf::Term& term : tree.linear[leaf.index].terms) {
    if (std::isnan(features[term.feature])) return tree.value(leaf, output);
    value += term.coefficient * ReadFeature(forest.reading(), features[term.feature]);
  }
  return value;
}

}  // namespace

bool GoesLeft(const Forest& forest, const Tree& tree, const Node& split, double value) {
  if (std::isnan(value)) return split.missing_left;
  if (split.test == Node::Test::kInSet) {
    return std::ranges::count(tree.sets[split.index], ReadCode(forest.ReadingOf(tree), value)) > 0;
  }
  value = ReadFeature(forest.ReadingOf(tree), value);
  if (split.zero_is_missing && value == 0) return split.missing_left;
  return split.test == Node::Test::kLess ? value < split.threshold : value <= split.threshold;
}

std::vector<double> Margins(const Forest& forest, std::span<const double> features) {
  std::vector<double> margins = forest.intercepts();
  for (const Tree& tree : forest.trees()) {
    const Node* node = tree.nodes.data();
    while (!node->is_leaf()) {
      node = &tree.nodes[GoesLeft(forest, tree, *node, features[node->feature]) ? node->left
                                                                                : node->right];
    }
    for (int output = tree.first_output; output < tree.first_output + tree.outputs; ++output) {
      margins[output] +=
          forest.Weight(tree, output) * LeafValue(forest, tree, *node, output, features);
    }
  }
  return margins;
}

std::vector<double> ExpectedMargins(const Model& model, std::span<const double> features,
                                    const std::vector<bool>& known) {
  std::vector<double> margins = model.forest.intercepts();
  for (const Tree& tree : model.forest.trees()) {
    const auto visit = [&](const auto& self, const Node& node, double chance) -> void {
      if (node.is_leaf()) {
        for (int output = tree.first_output; output < tree.first_output + tree.outputs; ++output) {
          margins[output] += chance * model.forest.Weight(tree, output) * tree.value(node, output);
        }
        return;
      }
      const bool is_known = known[model.program.features()[node.feature].player];
      const bool left = GoesLeft(model.forest, tree, node, features[node.feature]);
      self(self, tree.nodes[node.left], chance * (is_known ? left : tree.LeftShare(node)));
      self(self, tree.nodes[node.right], chance * (is_known ? !left : tree.RightShare(node)));
    };
    visit(visit, tree.nodes[0], 1);
  }
  return margins;
}

std::vector<double> Shapley(const Model& model, std::span<const double> features) {
  const size_t players = model.program.players().size();
  std::vector<double> values(model.forest.outputs() * players);
  for (const Tree& tree : model.forest.trees()) {
    ForEachPath(model, tree, tree.nodes[0], features, {},
                [&](const Node& leaf, const ByPlayer<Condition>& path) {
                  const ByPlayer<double> unit = PathShapley(path);
                  for (int output = tree.first_output; output < tree.first_output + tree.outputs;
                       ++output) {
                    const double value =
                        model.forest.Weight(tree, output) * tree.value(leaf, output);
                    for (size_t i = 0; i < path.size(); ++i) {
                      values[output * players + path[i].player] += value * unit[i];
                    }
                  }
                });
  }
  return values;
}

}  // namespace understory::reference
