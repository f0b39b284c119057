// Reads a LightGBM model in its text format, from v2 on.
#include <algorithm>
#include <span>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "models/base/text.h"
#include "models/formats/lightgbm_categories.h"
#include "models/formats/lightgbm_text.h"
#include "models/formats/readers.h"

namespace understory {
namespace {

constexpr ObjectiveInfo kLightgbmObjectives[] = {
    {"binary", kSigmoid, true},
    {"cross_entropy", kSigmoid},
    {"cross_entropy_lambda", kSoftplus},
    {"custom", kIdentity},
    {"fair", kIdentity},
    {"gamma", kExp},
    {"huber", kIdentity},
    {"lambdarank", kIdentity},
    {"mape", kIdentity},
    {"multiclass", kSoftmax, true},
    {"multiclassova", kSigmoid, true},
    {"poisson", kExp},
    {"quantile", kIdentity},
    {"rank_xendcg", kIdentity},
    {"regression", kIdentity},
    {"regression_l1", kIdentity},
    {"tweedie", kExp},
    {"xentlambda", kSoftplus},
    {"xentropy", kSigmoid},
};

// The bits of decision_type.
constexpr int kCategoricalBit = 1;
constexpr int kDefaultLeft = 2;
constexpr int kMissingIsZero = 4;
constexpr int kMissingIsNan = 8;

// Reads a line such as "binary sigmoid:0.7". A model with a custom objective has no such line.
absl::Status ReadObjective(const LightgbmBlock& header, ForestSpec& spec, ModelFacts& facts) {
  std::vector<std::string_view> words = header.Words("objective");
  if (words.empty()) words = {"custom"};
  const auto* objective = std::ranges::find(kLightgbmObjectives, words[0], &ObjectiveInfo::name);
  if (objective == std::end(kLightgbmObjectives)) {
    return Invalid(Quote(words[0]), " is an unknown objective, whose link cannot be applied");
  }
  facts.objective = objective->name;
  spec.link.kind = objective->link;
  if (objective->classifies) facts.classes = NumberedClasses(spec.intercepts.size());
  if (objective->name == "custom") {
    facts.notes.emplace_back("has a custom objective, so it predicts its margins");
  }
  for (std::string_view word : std::span(words).subspan(1)) {
    if (word == "sqrt") {
      if (objective->link == kIdentity) spec.link.kind = kSignedSquare;
    } else if (absl::ConsumePrefix(&word, "sigmoid:")) {
      if (objective->link == kSigmoid) spec.link.scale = ParseDouble(word).value_or(kMissing);
    } else if (!word.starts_with("num_class:")) {
      return Invalid("its objective has ", Quote(word), kUnknownToReader);
    }
  }
  return absl::OkStatus();
}

absl::Status ReadSets(const LightgbmBlock& block, Tree& tree) {
  if (!block.Has("num_cat")) return absl::OkStatus();
  ASSIGN_OR_RETURN(const int64_t count, block.Integer("num_cat", 0, kMaxNodes));
  if (count == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto bounds, block.Integers("cat_boundaries", count + 1, 0, 1 << 26));
  if (!std::ranges::is_sorted(bounds)) return Invalid("cat_boundaries is not in ascending order");
  ASSIGN_OR_RETURN(const auto words, block.Integers("cat_threshold", bounds.back(), 0, UINT32_MAX));
  tree.sets.resize(count);
  for (int64_t set = 0; set < count; ++set) {
    for (int64_t bit = 0; bit < 32 * (bounds[set + 1] - bounds[set]); ++bit) {
      if (words[bounds[set] + bit / 32] >> (bit % 32) & 1) tree.sets[set].push_back(bit);
    }
  }
  return absl::OkStatus();
}

absl::Status ReadLinearLeaves(const LightgbmBlock& block, Tree& tree) {
  if (!block.Has("is_linear")) return absl::OkStatus();
  ASSIGN_OR_RETURN(const int64_t is_linear, block.Integer("is_linear", 0, 1));
  if (is_linear == 0) return absl::OkStatus();
  const int64_t leaves = tree.values.size();
  ASSIGN_OR_RETURN(const auto constants, block.Reals("leaf_const", leaves));
  ASSIGN_OR_RETURN(const auto sizes, block.Integers("num_features", leaves, 0, kMaxFeatures));
  int64_t total = 0;
  for (const int64_t size : sizes) total += size;
  ASSIGN_OR_RETURN(const auto features, block.Integers("leaf_features", total, 0, kMaxFeatures));
  ASSIGN_OR_RETURN(const auto coefficients, block.Reals("leaf_coeff", total));
  for (int64_t leaf = 0, term = 0; leaf < leaves; ++leaf) {
    LinearLeaf& linear = tree.linear.emplace_back(LinearLeaf{.constant = constants[leaf]});
    for (int64_t i = 0; i < sizes[leaf]; ++i, ++term) {
      linear.terms.push_back({static_cast<int32_t>(features[term]), coefficients[term]});
    }
  }
  return absl::OkStatus();
}

void SetTest(int decision, double threshold, Node& node) {
  if (decision & kCategoricalBit) {
    node.test = Node::Test::kInSet;
    node.index = threshold >= 0 && threshold < INT32_MAX ? static_cast<int32_t>(threshold) : -1;
    return;
  }
  node.test = Node::Test::kLessOrEqual;
  node.threshold = threshold;
  node.zero_is_missing = decision & kMissingIsZero;
  // A feature that was never missing in training reads a missing value as zero.
  const bool has_default = decision & (kMissingIsZero | kMissingIsNan);
  node.missing_left = has_default ? decision & kDefaultLeft : 0 <= threshold;
}

// The splits come first and the leaves after them. The file writes leaf i as ~i.
absl::StatusOr<Tree> ReadLightgbmTree(const LightgbmBlock& block) {
  RETURN_IF_ERROR(block.AllowOnly(
      {"cat_boundaries",  "cat_threshold", "decision_type", "internal_count", "internal_value",
       "internal_weight", "is_linear",     "leaf_coeff",    "leaf_const",     "leaf_count",
       "leaf_features",   "leaf_value",    "leaf_weight",   "left_child",     "num_cat",
       "num_features",    "num_leaves",    "right_child",   "shrinkage",      "split_feature",
       "split_gain",      "threshold"}));
  ASSIGN_OR_RETURN(const int64_t leaves, block.Integer("num_leaves", 1, kMaxNodes / 2));
  const int64_t splits = leaves - 1;
  Tree tree;
  ASSIGN_OR_RETURN(tree.values, block.Reals("leaf_value", leaves));
  RETURN_IF_ERROR(ReadLinearLeaves(block, tree));
  tree.nodes.resize(splits + leaves);
  if (splits == 0) return tree;

  RETURN_IF_ERROR(ReadSets(block, tree));
  ASSIGN_OR_RETURN(const auto features, block.Integers("split_feature", splits, 0, kMaxFeatures));
  ASSIGN_OR_RETURN(const auto thresholds, block.Reals("threshold", splits));
  ASSIGN_OR_RETURN(const auto decisions, block.Integers("decision_type", splits, 0, 11));
  ASSIGN_OR_RETURN(const auto left, block.Integers("left_child", splits, -leaves, splits - 1));
  ASSIGN_OR_RETURN(const auto right, block.Integers("right_child", splits, -leaves, splits - 1));
  ASSIGN_OR_RETURN(const auto split_rows, block.Reals("internal_count", splits));
  ASSIGN_OR_RETURN(const auto leaf_rows, block.Reals("leaf_count", leaves));
  for (int64_t i = 0; i < splits; ++i) {
    Node& node = tree.nodes[i];
    node.left = left[i] < 0 ? splits + ~left[i] : left[i];
    node.right = right[i] < 0 ? splits + ~right[i] : right[i];
    node.feature = features[i];
    node.cover = split_rows[i];
    SetTest(decisions[i], thresholds[i], node);
  }
  for (int32_t i = 0; i < leaves; ++i) tree.nodes[splits + i] = {.index = i, .cover = leaf_rows[i]};
  return tree;
}

std::vector<ColumnEvidence> GatherEvidence(const LightgbmText& file, const Forest& forest) {
  std::vector<ColumnEvidence> columns;
  for (const std::string_view info : file.header.Words("feature_infos")) {
    columns.push_back({.info = info, .categorical = info != "none" && !info.starts_with('[')});
  }
  columns.resize(forest.features(), {.info = "none"});
  for (const std::string_view item : absl::StrSplit(file.categorical_feature, ',')) {
    const int64_t column = ParseInteger(item).value_or(-1);
    if (column >= 0 && column < forest.features() && columns[column].info == "none") {
      columns[column].categorical = true;
    }
  }
  for (const Tree& tree : forest.trees()) {
    for (const Node& node : tree.nodes) {
      if (node.is_leaf() || node.feature >= forest.features()) continue;
      columns[node.feature].used = true;
      if (node.test == Node::Test::kInSet) columns[node.feature].categorical = true;
    }
  }
  return columns;
}

absl::StatusOr<std::vector<uint32_t>> NamedColumns(const SchemaSpec& spec,
                                                   const std::vector<std::string>& names,
                                                   size_t lists) {
  if (names.size() != lists) {
    return Invalid("the file has ", Count(lists, "list"),
                   " of categories, but category_columns names ", names.size());
  }
  ASSIGN_OR_RETURN(const Schema schema, Schema::Create(spec));
  std::vector<uint32_t> columns;
  for (const std::string& name : names) {
    const std::optional<uint32_t> column = schema.Find(name);
    if (!column) return Invalid("category_columns names ", Quote(name), ", which the model lacks");
    if (!columns.empty() && *column <= columns.back()) {
      return Invalid("category_columns must follow the model's order, and ", Quote(name),
                     " does not");
    }
    columns.push_back(*column);
  }
  return columns;
}

absl::StatusOr<Schema> ReadLightgbmSchema(const LightgbmText& file, const Forest& forest,
                                          const ReadOptions& options) {
  const std::vector<std::string_view> names = file.header.Words("feature_names");
  if (std::ssize(names) != forest.features()) {
    return Invalid("feature_names has ", Count(names.size(), "name"), " for ",
                   Count(forest.features(), "feature"));
  }
  const std::vector<ColumnEvidence> evidence = GatherEvidence(file, forest);
  SchemaSpec spec{.positional = true, .absent_is_zero = true, .spaces_rewritten = true};
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i] != absl::StrCat("Column_", i)) spec.positional = false;
    spec.columns.push_back(
        {.name = std::string(names[i]),
         .kind = evidence[i].categorical ? Column::Kind::kCode : Column::Kind::kNumber});
  }
  ASSIGN_OR_RETURN(std::vector<Vocabulary> lists,
                   At(ReadLevels(file.pandas_categorical), "pandas_categorical"));
  ASSIGN_OR_RETURN(const std::vector<uint32_t> owners,
                   options.category_columns.empty()
                       ? AssignLevels(lists, evidence)
                       : NamedColumns(spec, options.category_columns, lists.size()));
  for (size_t i = 0; i < lists.size(); ++i) {
    spec.columns[owners[i]].kind = Column::Kind::kCategory;
    spec.columns[owners[i]].vocabulary = std::make_shared<Vocabulary>(std::move(lists[i]));
  }
  return Schema::Create(std::move(spec));
}

}  // namespace

absl::StatusOr<Model> ReadLightgbm(std::string_view text, const ReadOptions& options) {
  ASSIGN_OR_RETURN(const LightgbmText file, SplitLightgbm(text));
  const std::vector<std::string_view> version = file.header.Words("version");
  if (version.size() != 1 || ParseInteger(absl::StripPrefix(version[0], "v")).value_or(0) < 2) {
    return Invalid("this LightGBM file's version is not v2 or later");
  }
  RETURN_IF_ERROR(file.header.AllowOnly({"average_output", "feature_infos", "feature_names",
                                         "label_index", "max_feature_idx", "monotone_constraints",
                                         "num_class", "num_tree_per_iteration", "objective", "tree",
                                         "tree_sizes", "version"}));
  ASSIGN_OR_RETURN(const int64_t last_feature,
                   file.header.Integer("max_feature_idx", 0, kMaxFeatures - 1));
  const char* outputs_key =
      file.header.Has("num_tree_per_iteration") ? "num_tree_per_iteration" : "num_class";
  ASSIGN_OR_RETURN(const int64_t outputs, file.header.Integer(outputs_key, 1, kMaxOutputs));
  ModelFacts facts{.library = absl::StrCat("LightGBM ", version[0])};
  ForestSpec spec{
      .features = last_feature + 1,
      .intercepts = std::vector<double>(outputs),  // The first trees hold the intercept.
      .average = file.header.Has("average_output"),
      .reading = {.truncates_codes = true, .zero_band = 1e-35f}};
  RETURN_IF_ERROR(ReadObjective(file.header, spec, facts));
  if (file.trees.size() % outputs != 0) {
    return Invalid("its ", Count(file.trees.size(), "tree"), " do not make whole rounds of ",
                   outputs);
  }
  for (size_t i = 0; i < file.trees.size(); ++i) {
    ASSIGN_OR_RETURN(Tree tree, At(ReadLightgbmTree(file.trees[i]), "tree ", i));
    tree.first_output = i % outputs;
    if (!tree.linear.empty()) {
      facts.unexplainable =
          "its leaves are linear models, for which TreeSHAP is not defined; train it without "
          "linear_tree";
    }
    spec.trees.push_back(std::move(tree));
  }
  ASSIGN_OR_RETURN(Forest forest, CreateForest(std::move(spec), options));
  ASSIGN_OR_RETURN(Schema schema, ReadLightgbmSchema(file, forest, options));
  return Model{Program::Direct(std::move(schema)), std::move(forest), std::move(facts)};
}

}  // namespace understory
