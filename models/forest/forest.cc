#include "models/forest/forest.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

// Explanations are summed in float32, which needs this much room below its own limit.
constexpr double kMaxMagnitude = 1e30;

absl::Status CheckValue(std::string_view what, double value) {
  if (std::abs(value) <= kMaxMagnitude) return absl::OkStatus();
  return Invalid(what, " is ", FormatNumber(value), ", but must be a number within 1e30 of zero");
}

absl::Status CheckIndex(std::string_view what, int64_t index, int64_t size) {
  if (index >= 0 && index < size) return absl::OkStatus();
  return Invalid(what, " ", index, " is out of range; there are ", size);
}

// Walks one tree from its root, checking each node that it reaches.
class TreeCheck {
 public:
  // Marks the features that the tree reads in `used`, which has an entry for each.
  TreeCheck(const Tree& tree, std::vector<bool>& used)
      : tree_(tree), used_(used), reached_(tree.nodes.size()), largest_(tree.outputs) {}

  absl::Status Visit(int32_t index, int depth) {
    if (reached_[index]) {
      return Invalid("node ", index, " is reached twice, so the nodes form a cycle and not a tree");
    }
    reached_[index] = true;
    if (depth > kMaxDepth) return Invalid("it is deeper than the limit of ", kMaxDepth, " levels");
    const Node& node = tree_.nodes[index];
    RETURN_IF_ERROR(At(CheckNode(node), "node ", index));
    depth_ = std::max(depth_, depth);
    if (node.is_leaf()) return absl::OkStatus();
    ++splits_;
    RETURN_IF_ERROR(Visit(node.left, depth + 1));
    return Visit(node.right, depth + 1);
  }

  int depth() const { return depth_; }
  int64_t splits() const { return splits_; }
  double largest(int offset) const { return largest_[offset]; }

 private:
  absl::Status UseFeature(int32_t feature) {
    RETURN_IF_ERROR(CheckIndex("feature", feature, used_.size()));
    used_[feature] = true;
    return absl::OkStatus();
  }

  absl::Status CheckNode(const Node& node) {
    if (!(node.cover >= 0 && node.cover <= kMaxMagnitude)) {
      return Invalid("its cover is ", FormatNumber(node.cover), ", but must be from 0 to 1e30");
    }
    if (node.is_leaf()) return CheckLeaf(node);
    RETURN_IF_ERROR(CheckIndex("left child", node.left, tree_.nodes.size()));
    RETURN_IF_ERROR(CheckIndex("right child", node.right, tree_.nodes.size()));
    RETURN_IF_ERROR(UseFeature(node.feature));
    if (node.test == Node::Test::kInSet) {
      return CheckIndex("category set", node.index, tree_.sets.size());
    }
    return std::isnan(node.threshold) ? Invalid("its threshold is NaN") : absl::OkStatus();
  }

  absl::Status CheckLeaf(const Node& leaf) {
    RETURN_IF_ERROR(CheckIndex("leaf", leaf.index, tree_.values.size() / tree_.outputs));
    for (int i = 0; i < tree_.outputs; ++i) {
      const double value = tree_.value(leaf, tree_.first_output + i);
      RETURN_IF_ERROR(CheckValue("its weighted value", value * tree_.weight));
      largest_[i] = std::max(largest_[i], std::abs(value));
    }
    if (tree_.linear.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(CheckIndex("linear leaf", leaf.index, tree_.linear.size()));
    RETURN_IF_ERROR(CheckValue("its constant", tree_.linear[leaf.index].constant));
    for (const LinearLeaf::Term& term : tree_.linear[leaf.index].terms) {
      RETURN_IF_ERROR(UseFeature(term.feature));
      RETURN_IF_ERROR(CheckValue("a coefficient", term.coefficient));
    }
    return absl::OkStatus();
  }

  const Tree& tree_;
  std::vector<bool>& used_;
  std::vector<bool> reached_;
  std::vector<double> largest_;
  int depth_ = 0;
  int64_t splits_ = 0;
};

absl::Status CheckShape(const ForestSpec& spec) {
  if (spec.features < 1 || spec.features > kMaxFeatures) {
    return Invalid("the model has ", spec.features, " features, but must have 1 to ", kMaxFeatures);
  }
  const int64_t outputs = spec.intercepts.size();
  if (outputs < 1 || outputs > kMaxOutputs) {
    return Invalid("the model has ", outputs, " outputs, but must have 1 to ", kMaxOutputs);
  }
  for (const double intercept : spec.intercepts) {
    RETURN_IF_ERROR(CheckValue("the intercept", intercept));
  }
  RETURN_IF_ERROR(CheckValue("the link's scale", spec.link.scale));
  int64_t nodes = 0;
  for (size_t i = 0; i < spec.trees.size(); ++i) {
    const Tree& tree = spec.trees[i];
    if (tree.nodes.empty()) return Invalid("tree ", i, " has no nodes");
    if (tree.outputs < 1 || (tree.outputs > 1 && !tree.linear.empty())) {
      return Invalid("tree ", i, " cannot have ", tree.outputs, " outputs");
    }
    for (const int64_t output :
         {int64_t{tree.first_output}, int64_t{tree.first_output} + tree.outputs - 1}) {
      RETURN_IF_ERROR(At(CheckIndex("output", output, outputs), "tree ", i));
    }
    nodes += std::ssize(tree.nodes) * tree.outputs;
  }
  if (nodes > kMaxNodes) {
    return Invalid("the model has ", nodes, " nodes, counted once for each output of their tree",
                   ", and the limit is ", kMaxNodes);
  }
  return absl::OkStatus();
}

double Share(double cover, double other) {
  return cover + other > 0 ? cover / (cover + other) : 0.5;
}

}  // namespace

double Tree::LeftShare(const Node& split) const {
  return Share(nodes[split.left].cover, nodes[split.right].cover);
}

double Tree::RightShare(const Node& split) const {
  return Share(nodes[split.right].cover, nodes[split.left].cover);
}

absl::StatusOr<Forest> Forest::Create(ForestSpec spec) {
  RETURN_IF_ERROR(CheckShape(spec));
  Forest forest;
  forest.divisors_.assign(spec.intercepts.size(), spec.average ? 0 : 1);
  std::vector<double> scales(spec.intercepts.size());
  std::vector<bool> used(spec.features);
  for (size_t i = 0; i < spec.trees.size(); ++i) {
    Tree& tree = spec.trees[i];
    TreeCheck check(tree, used);
    RETURN_IF_ERROR(At(check.Visit(0, 0), "tree ", i));
    forest.splits_ += check.splits();
    forest.depth_ = std::max(forest.depth_, check.depth());
    for (int offset = 0; offset < tree.outputs; ++offset) {
      scales[tree.first_output + offset] += check.largest(offset) * std::abs(tree.weight);
      forest.divisors_[tree.first_output + offset] += spec.average;
    }
    for (std::vector<uint32_t>& set : tree.sets) {
      std::ranges::sort(set);
      set.erase(std::unique(set.begin(), set.end()), set.end());
    }
  }
  for (size_t output = 0; output < scales.size(); ++output) {
    const double trees = scales[output] / std::max<int64_t>(forest.divisors_[output], 1);
    forest.scale_ = std::max(forest.scale_, std::abs(spec.intercepts[output]) + trees);
  }
  for (uint32_t i = 0; i < used.size(); ++i) {
    if (used[i]) forest.used_features_.push_back(i);
  }
  forest.spec_ = std::move(spec);
  return forest;
}

}  // namespace understory
