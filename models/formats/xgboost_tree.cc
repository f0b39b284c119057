// Reads one tree of an XGBoost model file.
#include <span>
#include <utility>

#include "models/formats/readers.h"

namespace understory {
namespace {

// XGBoost treats categories from this one up as invalid, since float32 cannot hold them all.
constexpr int32_t kCategoryLimit = 1 << 24;

void ReadCategories(const Field& field, Tree& tree) {
  if (field["split_type"].size() == 0) return;
  const std::vector<int32_t> types = field["split_type"].Integers(tree.nodes.size());
  for (size_t i = 0; i < types.size(); ++i) {
    Node& node = tree.nodes[i];
    if (types[i] == 0 || node.is_leaf()) continue;
    if (types[i] != 1) field["split_type"][i].Fail("is neither numerical nor categorical");
    // The listed categories go right.
    std::swap(node.left, node.right);
    node.missing_left = !node.missing_left;
    node.test = Node::Test::kInSet;
    node.index = -1;
  }
  if (field["categories_nodes"].size() == 0) return;
  const std::vector<int32_t> nodes = field["categories_nodes"].Integers();
  const std::vector<int32_t> starts = field["categories_segments"].Integers(nodes.size());
  const std::vector<int32_t> sizes = field["categories_sizes"].Integers(nodes.size());
  const std::vector<int32_t> categories = field["categories"].Integers();
  int64_t used = 0;
  for (size_t i = 0; i < nodes.size() && field.ok(); ++i) {
    used += sizes[i];
    if (nodes[i] < 0 || nodes[i] >= std::ssize(tree.nodes) || starts[i] < 0 || sizes[i] < 0 ||
        std::max(used, int64_t{starts[i]} + sizes[i]) > std::ssize(categories)) {
      return field["categories_nodes"][i].Fail("has an index out of range");
    }
    Node& node = tree.nodes[nodes[i]];
    if (node.test != Node::Test::kInSet) continue;  // The split was pruned.
    node.index = tree.sets.size();
    std::vector<uint32_t>& set = tree.sets.emplace_back();
    for (const int32_t category : std::span(categories).subspan(starts[i], sizes[i])) {
      if (category >= 0 && category < kCategoryLimit) set.push_back(category);
    }
  }
}

}  // namespace

Tree ReadXgboostTree(const Field& field) {
  field.AllowOnly({"base_weights", "categories", "categories_nodes", "categories_segments",
                   "categories_sizes", "default_left", "id", "leaf_child_counts", "leaf_weights",
                   "left_children", "loss_changes", "parents", "right_children", "split_conditions",
                   "split_indices", "split_type", "sum_hessian", "tree_param"});
  field["tree_param"].AllowOnly({"num_deleted", "num_feature", "num_nodes", "size_leaf_vector"});
  const size_t count = field["tree_param"]["num_nodes"].Integer(1, kMaxNodes);
  const Field width = field["tree_param"]["size_leaf_vector"];
  Tree tree;
  tree.outputs = std::max<int64_t>(1, width.exists() ? width.Integer(0, kMaxOutputs) : 1);
  const bool has_covers = field["sum_hessian"].size() > 0;
  const std::vector<int32_t> left = field["left_children"].Integers(count);
  const std::vector<int32_t> right = field["right_children"].Integers(count);
  const std::vector<double> features = field["split_indices"].Reals(count);
  const std::vector<int32_t> missing_left = field["default_left"].Integers(count);
  const std::vector<double> conditions = field["split_conditions"].Reals(count);
  const std::vector<double> covers =
      has_covers ? field["sum_hessian"].Reals(count) : std::vector<double>();

  // Scalar leaves are stored in split_conditions. Vector leaves are in leaf_weights, indexed by the
  // leaf's right child, or in base_weights if the file has no leaf_weights.
  const bool separate = tree.outputs > 1 && field["leaf_weights"].exists();
  tree.values = tree.outputs == 1 ? conditions
                : separate        ? field["leaf_weights"].Reals()
                                  : field["base_weights"].Reals(count * tree.outputs);
  if (!field.ok()) return {};
  for (double& value : tree.values) value = RoundToFloat32(value);

  tree.nodes.resize(count);
  for (size_t i = 0; i < count; ++i) {
    Node& node = tree.nodes[i];
    node.cover = has_covers ? covers[i] : 0;
    node.index = separate ? right[i] : i;
    if (left[i] == -1) continue;
    node.left = left[i];
    // Never -1: were the children swapped, that would turn the split into a leaf.
    node.right = right[i] == -1 ? INT32_MIN : right[i];
    // A pruned node has a feature beyond any range, which matters only if the root reaches it.
    node.feature =
        features[i] >= 0 && features[i] < INT32_MAX ? static_cast<int32_t>(features[i]) : -1;
    node.threshold = RoundToFloat32(conditions[i]);
    node.missing_left = missing_left[i] != 0;
  }
  ReadCategories(field, tree);
  return tree;
}

}  // namespace understory
