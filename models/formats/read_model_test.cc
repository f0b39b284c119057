#include "models/formats/read_model.h"

#include <bit>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "models/base/files.h"
#include "models/base/testing.h"

namespace understory {
namespace {

using ::testing::ElementsAre;

constexpr std::string_view kXgboost = R"({"version":[3,4,0],"learner":{
"feature_names":["age","city"],"feature_types":["float","c"],"objective":{"name":"binary:logistic"},
"learner_model_param":{"base_score":"[0.5]","num_class":"0","num_feature":"2"},
"gradient_booster":{"name":"gbtree","model":{"gbtree_model_param":{"num_trees":"1"},"tree_info":[0],
"cats":{"enc":[{"values":[]},{"offsets":[0,1,2,3],"values":[65,66,67]}]},
"trees":[{"tree_param":{"num_nodes":"5"},"left_children":[1,-1,3,-1,-1],
"right_children":[2,-1,4,-1,-1],"split_indices":[0,0,1,0,0],"default_left":[1,0,1,0,0],
"split_conditions":[30.5,-1,0,0.25,2],"sum_hessian":[8,2,6,5,1],"split_type":[0,0,1,0,0],
"categories":[2,0],"categories_nodes":[2],"categories_segments":[0],"categories_sizes":[2]}]}}}})";

constexpr std::string_view kLightgbm =
    "tree\nversion=v4\nnum_class=1\nmax_feature_idx=1\nobjective=binary sigmoid:0.5\n"
    "feature_names=age city\nfeature_infos=[18:70] -1:0:1:2\n\n"
    "Tree=0\nnum_leaves=3\nnum_cat=1\nsplit_feature=0 1\nthreshold=30.5 0\ndecision_type=8 1\n"
    "left_child=-1 -2\nright_child=1 -3\nleaf_value=-1 2 0.25\nleaf_count=2 1 5\n"
    "internal_count=8 6\ncat_boundaries=0 1\ncat_threshold=5\nshrinkage=1\n\n"
    "end of trees\n\npandas_categorical:[[\"A\", \"B\", \"C\"]]\n";

constexpr std::string_view kCatboost = R"({"features_info":{
"float_features":[{"feature_id":"age","feature_index":0,"flat_feature_index":0,"borders":[30.5],
"has_nans":true,"nan_value_treatment":"AsFalse"}],
"categorical_features":[{"feature_id":"city","feature_index":0,"flat_feature_index":1}]},
"model_info":{"loss_function":{"type":"Logloss"},
"class_params":{"class_names":["no","yes"],"class_to_label":[0,1]}},"scale_and_bias":[2,[0.5]],
"oblivious_trees":[{"leaf_values":[1,2,3,4],"leaf_weights":[1,1,2,4],"splits":[
{"split_type":"OneHotFeature","cat_feature_index":0,"value":-2},
{"split_type":"FloatFeature","float_feature_index":0,"border":30.5}]}]})";

std::string Treelite() {
  return Must(ReadFile("tests/compatibility/v1/repository/price/1/model.tl"));
}

// For JSON whose numbers are all in arrays, which become typed arrays of big-endian float32.
std::string ToUbjson(std::string_view json) {
  std::string out;
  for (size_t at = 0; at < json.size(); ++at) {
    if (json[at] == '"') {
      const size_t size = json.find('"', at + 1) - at - 1;
      out += json[at + size + 2] == ':' ? "U" : "SU";
      out += static_cast<char>(size);
      out += json.substr(at + 1, size);
      at += size + 1;
    } else if (json[at] == '[' && json[at + 1] != '"' && json[at + 1] != '{') {
      const size_t size = json.find(']', at) - at - 1;
      const std::vector<std::string> numbers =
          absl::StrSplit(json.substr(at + 1, size), ',', absl::SkipEmpty());
      out += "[$d#U";
      out += static_cast<char>(numbers.size());
      for (const std::string& number : numbers) {
        const auto bits = std::bit_cast<uint32_t>(std::stof(number));
        for (const int shift : {24, 16, 8, 0}) out += static_cast<char>(bits >> shift);
      }
      at += size + 1;
    } else if (json[at] != ':' && json[at] != ',' && json[at] != '\n') {
      out += json[at];
    }
  }
  return out;
}

// A split as "(test ? left : right)", and a leaf as "value@cover".
std::string Show(const Tree& tree, int32_t index = 0) {
  const Node& node = tree.nodes.at(index);
  if (node.is_leaf()) return absl::StrCat(tree.value(node, tree.first_output), "@", node.cover);
  const std::string test =
      node.test == Node::Test::kInSet
          ? absl::StrCat(" in ", absl::StrJoin(tree.sets.at(node.index), ","))
          : absl::StrCat(node.test == Node::Test::kLess ? " < " : " <= ", node.threshold);
  return absl::StrCat("(x", node.feature, test, node.missing_left ? " or missing" : "", " ? ",
                      Show(tree, node.left), " : ", Show(tree, node.right), ")");
}

void ExpectAgeAndCity(const Model& model) {
  const std::vector<Column>& columns = model.program.schema().columns();
  ASSERT_EQ(columns.size(), 2u);
  EXPECT_EQ(columns[0].name, "age");
  EXPECT_EQ(columns[1].name, "city");
  ASSERT_EQ(columns[1].kind, Column::Kind::kCategory);
  EXPECT_THAT(columns[1].vocabulary->texts(), ElementsAre("A", "B", "C"));
  EXPECT_THAT(model.facts.classes, ElementsAre("0", "1"));
}

absl::StatusOr<Model> ReadEdited(std::string_view valid, std::string_view from,
                                 std::string_view to) {
  return ReadModel(absl::StrReplaceAll(valid, {{from, to}}));
}

TEST(ReadModel, ReadsXgboostAsJsonAndUbjson) {
  for (const std::string& bytes : {std::string(kXgboost), ToUbjson(kXgboost)}) {
    const Model model = Must(ReadModel(bytes));
    EXPECT_EQ(model.facts.library, "XGBoost 3.4.0");
    EXPECT_EQ(Show(model.forest.trees().at(0)),
              "(x0 < 30.5 or missing ? -1@2 : (x1 in 0,2 ? 2@1 : 0.25@5))");
    EXPECT_EQ(model.forest.link().kind, Link::Kind::kSigmoid);
    EXPECT_THAT(model.forest.intercepts(), ElementsAre(0.0));  // The log-odds of base_score.
    ExpectAgeAndCity(model);
  }
}

TEST(ReadModel, ReadsLightgbm) {
  const Model model = Must(ReadModel(kLightgbm));
  EXPECT_EQ(Show(model.forest.trees().at(0)), "(x0 <= 30.5 ? -1@2 : (x1 in 0,2 ? 2@1 : 0.25@5))");
  EXPECT_EQ(model.forest.link().scale, 0.5);
  ExpectAgeAndCity(model);
  // A split with no direction for missing values sends them where zero goes.
  const Model without_gaps = Must(ReadEdited(kLightgbm, "decision_type=8", "decision_type=0"));
  EXPECT_TRUE(without_gaps.forest.trees().at(0).nodes[0].missing_left);
}

TEST(ReadModel, ReadsCatboostWithItsLastSplitAsTheRoot) {
  const Model model = Must(ReadModel(kCatboost));
  EXPECT_EQ(Show(model.forest.trees().at(0)),
            "(x0 <= 30.5 or missing ? (x1 in 4294967294 ? 2@1 : 1@1) : "
            "(x1 in 4294967294 ? 4@4 : 3@2))");
  EXPECT_EQ(model.forest.trees().at(0).weight, 2.0);
  EXPECT_THAT(model.forest.intercepts(), ElementsAre(0.5));
  EXPECT_THAT(model.facts.classes, ElementsAre("no", "yes"));
  EXPECT_EQ(model.program.schema().columns().at(1).name, "city");
  EXPECT_EQ(model.program.schema().columns().at(1).kind, Column::Kind::kHashed);
}

TEST(ReadModel, ReadsTreelite) {
  const Model model = Must(ReadModel(Treelite()));
  ASSERT_EQ(model.forest.trees().size(), 3u);
  const Tree& tree = model.forest.trees()[0];
  EXPECT_EQ(tree.nodes.at(0).threshold, 0.08816837519407272);
  EXPECT_EQ(Show(tree, 1),
            "(x1 <= 0.0244596 ? (x0 <= 1.5 ? 1.68395@24 : 1.31799@39) : "
            "(x0 <= 2.5 or missing ? 2.17969@193 : 1.7251@101))");
  EXPECT_DOUBLE_EQ(model.forest.Weight(tree, 0), 1.0 / 3);
  EXPECT_TRUE(model.forest.reading().float32);
  EXPECT_FALSE(Must(ReadModel(Treelite(), {.float32_features = false})).forest.reading().float32);
}

TEST(ReadModel, SaysWhatAnotherKindOfFileIs) {
  EXPECT_REFUSED(ReadModel(""), "the file is empty");
  EXPECT_REFUSED(ReadModel("CBM1"), "CatBoost's binary .cbm format");
  EXPECT_REFUSED(ReadModel("\x80\x04"), "a Python pickle");
  EXPECT_REFUSED(ReadModel("binf"), "XGBoost's old binary format");
  EXPECT_REFUSED(ReadModel(R"([{"nodeid":0}])"), "XGBoost's dump_model");
  EXPECT_REFUSED(ReadModel(std::string(1000, '[')), "nesting is deeper than the limit");
  EXPECT_REFUSED(ReadModel(Treelite().replace(0, 1, "\3")), "a Treelite v3 checkpoint");
}

TEST(ReadModel, NamesWhatIsWrongInAModel) {
  EXPECT_REFUSED(ReadEdited(kXgboost, "binary:logistic", "new"), "an unknown objective");
  EXPECT_REFUSED(ReadEdited(kXgboost, "[1,-1,3,", "[1,-1,0,"), "node 0 is reached twice");
  EXPECT_REFUSED(ReadEdited(kXgboost, "[8,2,6,5,1]", "[8]"), "sum_hessian has 1 value where 5");
  EXPECT_REFUSED(ReadEdited(kLightgbm, "feature=0 1", "feature=0 7"), "feature 7 is out of range");
  EXPECT_REFUSED(ReadEdited(kLightgbm, "30.5", "3o"), "tree 0: threshold holds \"3o\"");
  EXPECT_REFUSED(ReadEdited(kCatboost, "OneHotFeature", "New"), "is of an unknown type, \"New\"");
  EXPECT_REFUSED(ReadModel(kLightgbm, {.rounds = 1}), "rounds, which applies to XGBoost");
  EXPECT_REFUSED(ReadModel(kXgboost, {.rounds = 2}), "cannot be stopped after 2");
}

TEST(ReadModel, GivesAWholeModelOrAnErrorForDamagedFiles) {
  for (const std::string& valid : {std::string(kXgboost), ToUbjson(kXgboost),
                                   std::string(kLightgbm), std::string(kCatboost), Treelite()}) {
    SCOPED_TRACE(Must(ReadModel(valid)).facts.library);
    EXPECT_REFUSED(ReadModel(valid.substr(0, valid.size() / 2)), "it is truncated");
    int accepted = 0;
    int refused = 0;
    for (const std::string& copy : DamagedCopies(valid)) {
      // With no terminator, so that AddressSanitizer sees a read of even one byte too many.
      const std::vector<char> bytes(copy.begin(), copy.end());
      const absl::StatusOr<Model> model = ReadModel(std::string_view(bytes.data(), bytes.size()));
      ++(model.ok() ? accepted : refused);
      if (!model.ok()) {
        EXPECT_NE(model.status().message(), "");
        continue;
      }
      EXPECT_EQ(std::ssize(model->program.features()), model->forest.features());
      for (const Tree& tree : model->forest.trees()) EXPECT_NO_THROW(Show(tree));
    }
    EXPECT_GT(accepted, 0);
    EXPECT_GT(refused, 0);
  }
}

}  // namespace
}  // namespace understory
