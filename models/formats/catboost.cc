// Reads a CatBoost model, as save_model(format="json") writes it.
#include <algorithm>

#include "models/base/text.h"
#include "models/formats/catboost_features.h"
#include "models/formats/readers.h"

namespace understory {
namespace {

// CatBoost itself stops at 16 levels, and each level doubles what a few bytes of splits expand to.
constexpr size_t kMaxSymmetricDepth = 24;

struct Loss {
  std::string_view name;
  Link::Kind link = kIdentity;
  bool classifies = false;
  bool several_targets = false;
};

// The links are those of predict_proba for classifiers, and of predict for the rest.
constexpr Loss kLosses[] = {
    {"CrossEntropy", kSigmoid, true},
    {"Focal", kSigmoid, true},
    {"Logloss", kSigmoid, true},
    {"MultiClass", kSoftmax, true},
    {"MultiClassOneVsAll", kSigmoid, true},
    {"MultiCrossEntropy", kSigmoid, false, true},
    {"MultiLogloss", kSigmoid, false, true},
    {"Poisson", kExp},
    {"Tweedie", kExp},
    {"RMSEWithUncertainty", kMeanAndVariance},
    {"Cox"},
    {"Expectile"},
    {"GroupQuantile"},
    {"Huber"},
    {"LambdaMart"},
    {"LogCosh"},
    {"LogLinQuantile"},
    {"Lq"},
    {"MAE"},
    {"MAPE"},
    {"MultiQuantile"},
    {"MultiRMSE", kIdentity, false, true},
    {"MultiRMSEWithMissingValues", kIdentity, false, true},
    {"PairLogit"},
    {"PairLogitPairwise"},
    {"PythonUserDefinedMultiTarget", kIdentity, false, true},
    {"PythonUserDefinedPerObject"},
    {"Quantile"},
    {"QueryCrossEntropy"},
    {"QueryRMSE"},
    {"QuerySoftMax"},
    {"RMSE"},
    {"RMSPE"},
    {"StochasticFilter"},
    {"StochasticRank"},
    {"SurvivalAft", kIdentity, false, true},
    {"YetiRank"},
    {"YetiRankPairwise"},
};

// Makes node `index` a split. The file has covers only for leaves, so it sums its children's.
void Join(Node split, int32_t if_false, int32_t if_true, int32_t index, Tree& tree) {
  const bool true_is_left = split.test == Node::Test::kInSet;
  split.left = true_is_left ? if_true : if_false;
  split.right = true_is_left ? if_false : if_true;
  split.cover = tree.nodes[if_false].cover + tree.nodes[if_true].cover;
  tree.nodes[index] = split;
}

// Split i decides bit i of the leaf's number, and the last split is the root. Nodes form a heap.
Tree ReadSymmetricTree(const Field& field, const CatboostFeatures& features, int outputs) {
  field.AllowOnly({"leaf_values", "leaf_weights", "splits"});
  Tree tree{.outputs = outputs};
  const size_t depth = field["splits"].size();
  if (depth > kMaxSymmetricDepth) {
    field.Fail("is deeper than the limit of ", kMaxSymmetricDepth, " levels");
  }
  if (!field.ok()) return tree;
  const int32_t leaves = 1 << depth;
  tree.values = field["leaf_values"].Reals(static_cast<size_t>(leaves) * outputs);
  const bool has_weights = field["leaf_weights"].size() > 0;
  const std::vector<double> weights =
      has_weights ? field["leaf_weights"].Reals(leaves) : std::vector<double>();
  if (!field.ok()) return tree;
  tree.nodes.resize(2 * leaves - 1);
  for (int32_t i = 0; i < leaves; ++i) {
    tree.nodes[leaves - 1 + i] = {.index = i, .cover = has_weights ? weights[i] : 0};
  }
  for (size_t bit = 0; bit < depth; ++bit) {
    const Node split = features.ReadSplit(field["splits"][bit], tree);
    const int32_t width = leaves >> (bit + 1);
    for (int32_t i = width - 1; i < 2 * width - 1; ++i) Join(split, 2 * i + 1, 2 * i + 2, i, tree);
  }
  return tree;
}

// Depthwise and lossguide trees are nested objects. Returns the node's index.
int32_t ReadNested(const Field& field, const CatboostFeatures& features, Tree& tree) {
  const int32_t index = tree.nodes.size();
  tree.nodes.emplace_back();
  field.AllowOnly({"left", "right", "split", "value", "weight"});
  if (!field.ok()) return index;
  if (field["split"].exists()) {
    const int32_t if_false = ReadNested(field["left"], features, tree);
    const int32_t if_true = ReadNested(field["right"], features, tree);
    Join(features.ReadSplit(field["split"], tree), if_false, if_true, index, tree);
    return index;
  }
  tree.nodes[index] = {.index = static_cast<int32_t>(tree.values.size() / tree.outputs),
                       .cover = field["weight"].exists() ? field["weight"].Real() : 0};
  const Field value = field["value"];
  const bool scalar = tree.outputs == 1 && !value.is_array();
  for (const double item : scalar ? std::vector{value.Real()} : value.Reals(tree.outputs)) {
    tree.values.push_back(item);
  }
  return index;
}

int CountOutputs(const Field& root) {
  size_t outputs = 1;
  if (const Field tree = root["oblivious_trees"][0]; tree.exists()) {
    outputs = tree["leaf_values"].size() >> std::min(tree["splits"].size(), kMaxSymmetricDepth);
  } else {
    Field node = root["trees"][0];
    while (node["split"].exists()) node = node["left"];
    if (node["value"].is_array()) outputs = node["value"].size();
  }
  return std::clamp<size_t>(outputs, 1, kMaxOutputs + 1);
}

void ReadClasses(const Field& info, int outputs, ModelFacts& facts) {
  info["class_params"].AllowOnly(
      {"class_label_type", "class_names", "class_to_label", "classes_count"});
  std::vector<std::string>& classes = facts.classes = NumberedClasses(outputs);
  const Field names = info["class_params"]["class_names"];
  const Field labels = info["class_params"]["class_to_label"];
  for (size_t i = 0; i < classes.size() && labels.size() == classes.size(); ++i) {
    // With declared names, classes that training never saw have a name but no output.
    const Field name = names.size() == 0 ? labels[i]
                       : names.size() == classes.size()
                           ? names[i]
                           : names[labels[i].Integer(0, names.size() - 1)];
    classes[i] = name.is_text()      ? Printable(name.Text())
                 : name.is_bool()    ? (name.Integer() != 0 ? "true" : "false")
                 : name.is_integer() ? absl::StrCat(name.Integer())
                                     : FormatNumber(name.Real());
    if (name.is_text()) {
      facts.class_type = ValueType::kText;
    } else if (name.is_bool()) {
      facts.class_type = ValueType::kBool;
    } else if (!name.is_integer()) {
      facts.class_type = ValueType::kReal;
    }
  }
}

// Each target has its own table for a statistic, but the JSON keeps one of them for all.
void CheckNoTargetStatistics(const Field& root) {
  for (const Field& ctr : root["features_info"]["ctrs"].Items()) {
    if (ctr["ctr_type"].Text() == "Counter" || ctr["ctr_type"].Text() == "FeatureFreq") continue;
    ctr.Fail(
        "is a statistic of one of several targets, which CatBoost's JSON does not save "
        "correctly; train with a one_hot_max_size that covers every categorical column");
  }
}

void ReadLoss(const Field& root, ForestSpec& spec, ModelFacts& facts) {
  const Field info = root["model_info"];
  Field type = info["params"]["loss_function"]["type"];
  if (!type.exists()) type = info["loss_function"]["type"];
  if (!type.exists()) {
    facts.objective = "unknown";
    facts.notes.emplace_back("does not record its loss function, so it predicts its margins");
    return;
  }
  const auto* loss = std::ranges::find(kLosses, type.Text(), &Loss::name);
  if (loss == std::end(kLosses)) {
    return type.Fail("is ", Quote(type.Text()),
                     ", an unknown objective, whose link cannot be applied");
  }
  facts.objective = loss->name;
  if (loss->several_targets) CheckNoTargetStatistics(root);
  spec.link.kind = loss->link;
  // A classifier with a loss of the user's own is known by having classes.
  const bool custom_classifier =
      loss->name == "PythonUserDefinedPerObject" && info["class_params"].exists();
  if (custom_classifier) spec.link.kind = spec.intercepts.size() == 1 ? kSigmoid : kSoftmax;
  if (loss->classifies || custom_classifier) ReadClasses(info, spec.intercepts.size(), facts);
  if (const Field threshold = info["binclass_probability_threshold"]; threshold.exists()) {
    facts.threshold = threshold.Real();
  }
}

}  // namespace

absl::StatusOr<Model> ReadCatboost(const Json& document) {
  ASSIGN_OR_RETURN(CatboostFeatures features, CatboostFeatures::Read(document));
  absl::Status status;
  const Field root(document, status);
  root.AllowOnly(
      {"ctr_data", "features_info", "model_info", "oblivious_trees", "scale_and_bias", "trees"});
  if (!root["oblivious_trees"].exists() && !root["trees"].exists()) {
    root["trees"].Fail("is missing");
  }
  const int outputs = CountOutputs(root);
  ForestSpec spec{.features = std::ssize(features.program().features()),
                  .intercepts = std::vector<double>(outputs),
                  .reading = {.float32 = true, .exact_codes = true},
                  .adds_base_margins = true};
  double scale = 1;
  if (const Field pair = root["scale_and_bias"]; pair.exists()) {
    if (pair.size() > 2) pair.Fail("has a third item", kUnknownToReader);
    scale = pair[0].Real();
    if (!pair[1].is_array()) spec.intercepts.assign(outputs, pair[1].Real());
    if (pair[1].is_array() && pair[1].size() > 0) spec.intercepts = pair[1].Reals(outputs);
  }
  for (const Field& tree : root["oblivious_trees"].Items()) {
    spec.trees.push_back(ReadSymmetricTree(tree, features, outputs));
  }
  for (const Field& tree : root["trees"].Items()) {
    ReadNested(tree, features, spec.trees.emplace_back(Tree{.outputs = outputs}));
  }
  ModelFacts facts{.library = "CatBoost"};
  RETURN_IF_ERROR(status);
  ReadLoss(root, spec, facts);
  RETURN_IF_ERROR(status);
  for (Tree& tree : spec.trees) {
    tree.weight = scale;
    if (tree.nodes.size() > 1 && tree.nodes[0].cover == 0) {
      facts.unexplainable = "its trees were saved without leaf weights";
    }
  }
  ASSIGN_OR_RETURN(Forest forest, Forest::Create(std::move(spec)));
  return Model{std::move(features.program()), std::move(forest), std::move(facts)};
}

}  // namespace understory
