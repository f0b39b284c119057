// Reads a model of XGBoost 1.0 or later, as save_model writes it in JSON or UBJSON.
#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "models/base/text.h"
#include "models/formats/json_parser.h"
#include "models/formats/readers.h"

namespace understory {
namespace {

using Version = std::array<int64_t, 3>;

constexpr ObjectiveInfo kXgboostObjectives[] = {
    {"binary:hinge", kStep, true},
    {"binary:logistic", kSigmoid, true},
    {"binary:logitraw", kIdentity, true},
    {"count:poisson", kExp},
    {"multi:softmax", kSoftmax, true},
    {"multi:softprob", kSoftmax, true},
    {"rank:map", kIdentity},
    {"rank:ndcg", kIdentity},
    {"rank:pairwise", kIdentity},
    {"reg:absoluteerror", kIdentity},
    {"reg:expectileerror", kRising},
    {"reg:gamma", kExp},
    {"reg:linear", kIdentity},
    {"reg:logistic", kSigmoid},
    {"reg:normal", kIdentity},
    {"reg:pseudohubererror", kIdentity},
    {"reg:quantileerror", kSorted},
    {"reg:squarederror", kIdentity},
    {"reg:squaredlog1perror", kExpm1},
    {"reg:squaredlogerror", kIdentity},
    {"reg:tweedie", kExp},
    {"survival:aft", kExp},
    {"survival:cox", kExp},
};

// base_score is a prediction, so the intercept is its inverse link; but softmax takes it as it is.
void InvertLink(Link::Kind link, std::vector<double>& scores) {
  for (size_t i = scores.size(); i-- > 0;) {
    double& score = scores[i];
    if (link == kExp) score = std::log(score);
    if (link == kExpm1) score = std::log1p(score);
    if (link == kSigmoid && score >= 0 && score <= 1) {
      const float p = std::clamp(static_cast<float>(score), 1e-6f, 1 - 1e-6f);
      score = -std::log(1 / p - 1);  // In float32, whose rounding shows near 1.
    } else if (link == kSigmoid) {
      score = kMissing;
    }
    if (link == kRising && i > 0) {
      const double gap = std::max(score - scores[i - 1] - kExpectileGap, kExpectileGap);
      score = gap + std::log(-std::expm1(-gap));
    }
  }
}

// The field is text such as "0.5" or, since XGBoost 3.1, "[0.5,0.2]".
std::vector<double> ReadBaseScores(const Field& field, size_t outputs) {
  std::vector<double> scores;
  if (!field.is_text()) scores = field.is_array() ? field.Reals() : std::vector{field.Real()};
  if (field.is_text()) {
    const std::string_view list = absl::StripSuffix(absl::StripPrefix(field.Text(), "["), "]");
    for (const std::string_view item : absl::StrSplit(list, ',')) {
      const std::optional<double> score = ParseDouble(absl::StripAsciiWhitespace(item));
      if (!score) field.Fail("holds ", Quote(item), ", which is not a number");
      scores.push_back(RoundToFloat32(score.value_or(0)));
    }
  }
  if (scores.size() != 1 && scores.size() != outputs) {
    field.Fail("has ", Count(scores.size(), "value"), " for ", Count(outputs, "output"));
  }
  scores.resize(outputs, scores.empty() ? 0 : scores[0]);
  return scores;
}

// A feature's categories are stored since 3.1, as integers or as the bytes of text. Those bytes are
// signed and under "values" up to 3.4, and unsigned and under "utf8_bytes" from 3.5.
Field ContentsOf(const Field& categories) {
  categories.AllowOnly({"offsets", "type", "utf8_bytes", "values"});
  const Field contents = categories[categories["utf8_bytes"].exists() ? "utf8_bytes" : "values"];
  if (!contents.is_array()) contents.Fail("is missing");
  return contents;
}

absl::StatusOr<Vocabulary> ReadVocabulary(const Field& field) {
  if (!field["offsets"].exists()) {
    // Types 9 to 16 are the integers. UBJSON holds uint16 (12) and uint32 (14) as signed.
    const int64_t type = field["type"].exists() ? field["type"].Integer() : 9;
    if (type < 9 || type > 16) field["type"].Fail("is ", type, kUnknownToReader);
    const int64_t mask = type == 12 ? UINT16_MAX : type == 14 ? int64_t{UINT32_MAX} : -1;
    std::vector<Number> numbers;
    for (const Field& value : field["values"].Items()) {
      numbers.push_back(FromInteger(value.Integer() & mask));
    }
    return Vocabulary::OfNumbers(Vocabulary::Type::kInteger, std::move(numbers));
  }
  const std::vector<int32_t> offsets = field["offsets"].Integers();
  const std::vector<int32_t> bytes = ContentsOf(field).Integers();
  std::vector<std::string> texts;
  for (size_t i = 1; i < offsets.size(); ++i) {
    if (offsets[i - 1] < 0 || offsets[i] < offsets[i - 1] || offsets[i] > std::ssize(bytes)) {
      return Invalid("offset ", i, " of its categories is out of range");
    }
    texts.emplace_back(bytes.begin() + offsets[i - 1], bytes.begin() + offsets[i]);
  }
  return Vocabulary::OfTexts(std::move(texts));
}

// Before 3.4, XGBoost cut pandas' categories by characters but stored bytes, which garbles them.
bool IsGarbled(const Field& categories, Version version) {
  return version < Version{3, 4, 0} && categories["offsets"].exists() &&
         std::ranges::any_of(
             ContentsOf(categories).Integers(), [](int byte) { return byte < 0 || byte > 127; });
}

absl::StatusOr<Schema> ReadXgboostSchema(const Field& learner, const Field& model,
                                         const Forest& forest, Version version, ModelFacts& facts) {
  const Field names = learner["feature_names"];
  const Field types = learner["feature_types"];
  const Field stored = model["cats"]["enc"];
  SchemaSpec spec{.columns = std::vector<Column>(forest.features()),
                  .positional = names.size() == 0};
  for (const Field& list : {names, types, stored}) {
    if (list.size() == 0 || list.size() == spec.columns.size()) continue;
    list.Fail("has ", Count(list.size(), "item"), " for ", Count(spec.columns.size(), "feature"));
  }
  MarkCodeColumns(forest, spec);
  for (size_t i = 0; i < spec.columns.size() && learner.ok(); ++i) {
    Column& column = spec.columns[i];
    if (i < names.size()) column.name = names[i].Text();
    const std::string_view type = i < types.size() ? types[i].Text() : "q";
    if (type == "c") {
      column.kind = Column::Kind::kCode;
    } else if (type != "q" && type != "float" && type != "int" && type != "i") {
      types[i].Fail("is ", Quote(type), kUnknownToReader);
    }
    // A lone category that is empty text has offsets but no bytes.
    if (i >= stored.size() ||
        (ContentsOf(stored[i]).size() == 0 && stored[i]["offsets"].size() < 2)) {
      continue;
    }
    if (IsGarbled(stored[i], version)) {
      column.kind = Column::Kind::kCode;
      facts.notes.push_back(
          absl::StrCat("takes codes for feature ", i,
                       ", whose non-ASCII categories XGBoost garbled before 3.4"));
      continue;
    }
    ASSIGN_OR_RETURN(Vocabulary vocabulary, At(ReadVocabulary(stored[i]), "feature ", i));
    column.kind = Column::Kind::kCategory;
    column.vocabulary = std::make_shared<Vocabulary>(std::move(vocabulary));
  }
  return Schema::Create(std::move(spec));
}

// Returns the index of each boosting round's first tree, followed by the number of trees.
std::vector<int32_t> RoundStarts(const Field& model, const std::vector<int32_t>& outputs) {
  if (model["iteration_indptr"].exists()) return model["iteration_indptr"].Integers();
  // Older files do not say. A round of several outputs ends where the output falls back to 0.
  const Field parallel = model["gbtree_model_param"]["num_parallel_tree"];
  int64_t per_round = parallel.exists() ? parallel.Integer(1, INT32_MAX) : 1;
  if (const int64_t last = outputs.empty() ? 0 : std::ranges::max(outputs); last > 0) {
    per_round = std::is_sorted_until(outputs.begin(), outputs.end()) - outputs.begin();
  }
  std::vector<int32_t> starts;
  for (int64_t start = 0; start < std::ssize(outputs); start += per_round) starts.push_back(start);
  starts.push_back(outputs.size());
  return starts;
}

// A Booster predicts with every tree. The scikit-learn wrapper, which leaves an attribute in the
// files that it saves, stops at best_iteration.
size_t TreesInUse(const Field& learner, const Field& model, const std::vector<int32_t>& outputs,
                  const ReadOptions& options, ModelFacts& facts) {
  const Field attributes = learner["attributes"];
  if (!options.rounds && (options.all_rounds || !attributes["best_iteration"].exists())) {
    return outputs.size();
  }
  const std::vector<int32_t> starts = RoundStarts(model, outputs);
  const int64_t total = std::ssize(starts) - 1;
  const int64_t rounds =
      options.rounds ? *options.rounds : attributes["best_iteration"].Integer(0, INT32_MAX) + 1;
  if (!options.rounds && rounds == total) return outputs.size();
  if (!options.rounds && !attributes["scikit_learn"].exists()) {
    facts.notes.push_back(absl::StrCat("uses all ", total,
                                       " rounds, as the Booster that saved it does; "
                                       "to stop at best_iteration, set \"rounds\": ",
                                       rounds, " in serving.json"));
    return outputs.size();
  }
  if (rounds < 1 || rounds > total || starts[rounds] < 0 || starts[rounds] > std::ssize(outputs)) {
    model.Fail("has ", Count(total, "round"), ", so it cannot be stopped after ", rounds);
    return 0;
  }
  facts.notes.push_back(absl::StrCat(
      "uses ", rounds, " of ", total, " rounds, as ",
      options.rounds ? "serving.json says"
                     : "the scikit-learn wrapper that saved it does at best_iteration"));
  // Before 1.6 the number of parallel trees was not saved, but their total at the best round was.
  const Field limit = attributes["best_ntree_limit"];
  if (!options.rounds && limit.exists() && starts[1] == 1) return limit.Integer(1, outputs.size());
  return starts[rounds];
}

void ReadTrees(const Field& learner, const Field& model, const ReadOptions& options,
               ForestSpec& spec, ModelFacts& facts) {
  const Field trees = model["trees"];
  const std::vector<int32_t> outputs = model["tree_info"].Integers(trees.size());
  model["gbtree_model_param"]["num_trees"].Integer(trees.size(), trees.size());
  // DART's weights are the booster's member up to 3.3, and the model's from 3.4.
  const Field nested = learner["gradient_booster"]["weight_drop"];
  const Field drop = nested.exists() ? nested : model["weight_drop"];
  const std::vector<double> weights =
      drop.size() > 0 ? drop.Reals(trees.size()) : std::vector<double>();
  const size_t count = TreesInUse(learner, model, outputs, options, facts);
  for (size_t i = 0; i < count && model.ok(); ++i) {
    Tree& tree = spec.trees.emplace_back(ReadXgboostTree(trees[i]));
    tree.first_output = outputs[i];
    if (!weights.empty()) tree.weight = RoundToFloat32(weights[i]);
    if (trees[i]["sum_hessian"].size() == 0) {
      facts.unexplainable = "its trees were saved without covers; train it with a newer XGBoost";
    }
  }
}

// Before 2.0 the scikit-learn wrapper saved its settings, including the value that means missing.
Program ProgramOf(Schema schema, const Field& wrapper, ModelFacts& facts) {
  const absl::StatusOr<Json> settings = ParseJson(wrapper.is_text() ? wrapper.Text() : "{}");
  absl::Status status = settings.status();
  const double mark = status.ok() ? RoundToFloat32(Field(*settings, status)["missing"].Real()) : 0;
  if (!status.ok() || std::isnan(mark)) return Program::Direct(std::move(schema));
  facts.notes.push_back(
      absl::StrCat("reads ", FormatNumber(mark), " as missing, as its wrapper does"));
  Program program = Program::Direct(std::move(schema));
  program.MarkFeaturesMissing(mark);
  return program;
}

void ReadOutputs(const Field& learner, Version version, ForestSpec& spec, ModelFacts& facts) {
  const Field name = learner["objective"]["name"];
  const auto* objective = std::ranges::find(kXgboostObjectives, name.Text(), &ObjectiveInfo::name);
  if (objective == std::end(kXgboostObjectives)) {
    return name.Fail("is ", Quote(name.Text()),
                     ", an unknown objective, whose link cannot be applied");
  }
  facts.objective = objective->name;
  spec.link.kind = objective->link;
  // Releases before these predicted the margins as they are.
  if (spec.link.kind == kSorted && version < Version{3, 4, 0}) spec.link.kind = kIdentity;
  if (spec.link.kind == kRising && version < Version{3, 3, 0}) spec.link.kind = kIdentity;

  const Field parameters = learner["learner_model_param"];
  const int64_t classes = parameters["num_class"].Integer(0, kMaxOutputs);
  const int64_t targets =
      parameters["num_target"].exists() ? parameters["num_target"].Integer(0, kMaxOutputs) : 1;
  const size_t outputs = std::max<int64_t>({classes, targets, 1});
  if (outputs == 1 && (spec.link.kind == kSorted || spec.link.kind == kRising)) {
    spec.link.kind = kIdentity;
  }
  if (objective->classifies && targets <= 1) facts.classes = NumberedClasses(outputs);
  spec.intercepts = ReadBaseScores(parameters["base_score"], outputs);
  if (version >= Version{3, 5, 0} &&
      (facts.objective == "count:poisson" || facts.objective == "reg:tweedie")) {
    for (double& mean : spec.intercepts) mean = std::max<double>(mean, 1e-6f);
  }
  const bool raw = objective->name == "binary:logitraw";
  if (raw) facts.threshold = 0;
  InvertLink(raw && version < Version{1, 3, 1} ? kSigmoid : spec.link.kind, spec.intercepts);
}

// Does not check the user's attributes, or an objective's settings, which only training reads.
void CheckXgboostKeys(const Field& learner, const Field& model) {
  learner.AllowOnly({"attributes", "feature_names", "feature_types", "gradient_booster",
                     "learner_model_param", "objective"});
  learner["learner_model_param"].AllowOnly(
      {"base_score", "boost_from_average", "num_class", "num_feature", "num_target"});
  learner["objective"].AllowOnly(
      {"aft_loss_param", "expectile_loss_param", "lambda_rank_param", "lambdarank_param", "name",
       "poisson_regression_param", "pseudo_huber_param", "quantile_loss_param", "reg_loss_param",
       "softmax_multiclass_param", "ti+", "tj-", "tweedie_regression_param"});
  learner["gradient_booster"].AllowOnly({"gbtree", "model", "name", "weight_drop"});
  learner["gradient_booster"]["gbtree"].AllowOnly({"model", "name"});
  model.AllowOnly(
      {"cats", "gbtree_model_param", "iteration_indptr", "tree_info", "trees", "weight_drop"});
  model["gbtree_model_param"].AllowOnly({"num_parallel_tree", "num_trees", "size_leaf_vector"});
  model["cats"].AllowOnly({"enc", "feature_segments", "sorted_idx"});
}

}  // namespace

absl::StatusOr<Model> ReadXgboost(const Json& document, const ReadOptions& options) {
  absl::Status status;
  const Field root(document, status);
  const Field learner = root["learner"];
  const Field booster = learner["gradient_booster"];
  const std::string_view kind = booster["name"].Text();
  RETURN_IF_ERROR(status);
  if (kind == "gblinear") {
    return Invalid(
        "this is a gblinear model, which is linear and has no trees; train with "
        "booster=\"gbtree\"");
  }
  if (kind != "gbtree" && kind != "dart") {
    return Invalid("the booster ", Quote(kind), " is unknown");
  }
  const Field model = booster["gbtree"].exists() ? booster["gbtree"]["model"] : booster["model"];

  Version version;
  for (size_t i = 0; i < version.size(); ++i) version[i] = root["version"][i].Integer();
  ModelFacts facts{.library = absl::StrCat("XGBoost ", absl::StrJoin(version, "."))};
  ForestSpec spec{.features = learner["learner_model_param"]["num_feature"].Integer(),
                  .reading = {.float32 = true, .finite = true}};
  ReadOutputs(learner, version, spec, facts);
  CheckXgboostKeys(learner, model);
  ReadTrees(learner, model, options, spec, facts);
  RETURN_IF_ERROR(status);
  ASSIGN_OR_RETURN(Forest forest, CreateForest(std::move(spec), options));
  absl::StatusOr<Schema> schema = ReadXgboostSchema(learner, model, forest, version, facts);
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(schema.status());
  Program program = ProgramOf(*std::move(schema), learner["attributes"]["scikit_learn"], facts);
  return Model{std::move(program), std::move(forest), std::move(facts)};
}

}  // namespace understory
