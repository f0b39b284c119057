#include "models/formats/catboost_features.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <span>

#include "absl/strings/numbers.h"
#include "models/base/text.h"

namespace understory {
namespace {

constexpr uint64_t kFreeSlot = UINT64_MAX;

// The file writes the same 32-bit hashes signed in one place and unsigned in another.
uint32_t ReadHash(const Field& field) { return field.Integer(INT32_MIN, UINT32_MAX); }

// Categorical columns get no vocabulary. The file lists category text only if the pool was passed
// to save_model, and even then does not say which column a text belongs to.
absl::StatusOr<Schema> ReadCatboostSchema(const Field& info) {
  const Field numeric = info["float_features"];
  const Field categorical = info["categorical_features"];
  SchemaSpec spec{.columns = std::vector<Column>(numeric.size() + categorical.size()),
                  .positional = true,
                  .absent_is_zero = true};
  std::vector<bool> taken(spec.columns.size());
  for (const Field* list : {&numeric, &categorical}) {
    for (const Field& feature : list->Items()) {
      const size_t position = feature["flat_feature_index"].Integer(0, spec.columns.size() - 1);
      if (taken[position]) feature.Fail("repeats the position of another feature");
      taken[position] = true;
      Column& column = spec.columns[position];
      if (feature["feature_id"].exists()) column.name = feature["feature_id"].Text();
      // A model trained without names has none, or its positions.
      if (column.name.empty()) column.name = absl::StrCat(position);
      if (column.name != absl::StrCat(position)) spec.positional = false;
      if (list == &categorical) column.kind = Column::Kind::kHashed;
    }
  }
  return Schema::Create(std::move(spec));
}

// Returns a statistic's numerator and denominator, given the counts for one combination.
std::pair<float, float> Ratio(std::string_view type, std::span<const double> counts,
                              size_t border_index, double denominator) {
  if (type == "Counter" || type == "FeatureFreq") {
    return {counts.empty() ? 0 : counts[0], denominator};
  }
  if (counts.size() < 2) return {0, 0};
  if (type.ends_with("MeanValue")) return {counts[0], counts[1]};
  const double total = std::accumulate(counts.begin(), counts.end(), 0.0);
  if (type == "Buckets") return {counts[border_index], total};
  return {std::accumulate(counts.begin() + border_index + 1, counts.end(), 0.0), total};
}

uint32_t AddStatistic(const Field& ctr, const Field& data, std::span<const Operand> operands,
                      Program& program) {
  constexpr std::string_view kTypes[] = {"Borders",
                                         "Buckets",
                                         "Counter",
                                         "FeatureFreq",
                                         "BinarizedTargetMeanValue",
                                         "FloatTargetMeanValue"};
  ctr.AllowOnly({"borders", "ctr_type", "elements", "identifier", "prior_denomerator",
                 "prior_numerator", "scale", "shift", "target_border_idx"});
  data.AllowOnly({"counter_denominator", "hash_map", "hash_stride"});
  const std::string_view type = ctr["ctr_type"].Text();
  if (std::ranges::count(kTypes, type) == 0) ctr["ctr_type"].Fail("is unknown: ", Quote(type));
  const Field map = data["hash_map"];
  const size_t stride = data["hash_stride"].Integer(2, kMaxOutputs);
  const bool by_class = type == "Borders" || type == "Buckets";
  const size_t border_index = by_class ? ctr["target_border_idx"].Integer(0, stride - 2) : 0;
  const double denominator = data["counter_denominator"].Real();
  const float prior_top = ctr["prior_numerator"].Real();
  const float prior_bottom = ctr["prior_denomerator"].Real();  // CatBoost spells it so.
  const float shift = ctr["shift"].Real();
  const float scale = ctr["scale"].Real();
  const auto value_of = [&](std::span<const double> counts) -> double {
    const auto [top, bottom] = Ratio(type, counts, border_index, denominator);
    return ((top + prior_top) / (bottom + prior_bottom) + shift) * scale;  // In float32.
  };

  if (map.size() % stride != 0) map.Fail("does not hold whole entries");
  std::vector<std::pair<uint64_t, double>> values;
  std::vector<double> counts(stride - 1);
  for (size_t at = 0; at < map.size() && map.ok(); at += stride) {
    uint64_t key = 0;
    if (!absl::SimpleAtoi(map[at].Text(), &key)) map[at].Fail("is not a 64-bit hash");
    for (size_t i = 1; i < stride; ++i) counts[i - 1] = map[at + i].Real();
    if (key != kFreeSlot) values.emplace_back(key, value_of(counts));
  }
  return program.AddStatistic(operands, values, value_of({}));
}

}  // namespace

absl::StatusOr<CatboostFeatures> CatboostFeatures::Read(const Json& document) {
  absl::Status status;
  const Field root(document, status);
  const Field info = root["features_info"];
  for (const std::string_view kind :
       {"text_features", "embedding_features", "estimated_features"}) {
    if (info[kind].size() > 0) {
      return Invalid("the model has ", kind, ", which its JSON cannot reproduce");
    }
  }
  info.AllowOnly({"cat_features_hash", "categorical_features", "ctrs", "embedding_features",
                  "estimated_features", "float_features", "text_features"});
  absl::StatusOr<Schema> schema = ReadCatboostSchema(info);
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(schema.status());

  CatboostFeatures features(*std::move(schema));
  for (const Field& feature : info["float_features"].Items()) {
    feature.AllowOnly({"borders", "feature_id", "feature_index", "feature_name",
                       "flat_feature_index", "has_nans", "nan_value_treatment"});
    const Field gaps = feature["nan_value_treatment"];
    if (gaps.exists() && gaps.Text() != "AsIs" && gaps.Text() != "AsFalse" &&
        gaps.Text() != "AsTrue") {
      gaps.Fail("is ", Quote(gaps.Text()), kUnknownToReader);
    }
    feature["feature_index"].Integer(features.numeric_.size(), features.numeric_.size());
    features.numeric_.push_back({static_cast<uint32_t>(feature["flat_feature_index"].Integer()),
                                 feature["has_nans"].Integer() != 0 && gaps.Text() == "AsTrue"});
    features.first_statistic_split_ += feature["borders"].size();
  }
  for (const Field& feature : info["categorical_features"].Items()) {
    feature.AllowOnly({"feature_id", "feature_index", "feature_name", "flat_feature_index",
                       "string_values", "values"});
    feature["feature_index"].Integer(features.categorical_.size(), features.categorical_.size());
    features.categorical_.push_back(feature["flat_feature_index"].Integer());
    features.first_statistic_split_ += feature["values"].size();
  }
  features.ReadStatistics(root);
  RETURN_IF_ERROR(status);
  return features;
}

const CatboostFeatures::NumericColumn& CatboostFeatures::Numeric(const Field& index) const {
  static constexpr NumericColumn kNone;
  const int64_t position = index.Integer(0, std::ssize(numeric_) - 1);
  return index.ok() ? numeric_[position] : kNone;
}

uint32_t CatboostFeatures::Categorical(const Field& index) const {
  const int64_t position = index.Integer(0, std::ssize(categorical_) - 1);
  return index.ok() ? categorical_[position] : 0;
}

std::vector<Operand> CatboostFeatures::ReadOperands(const Field& elements) const {
  using enum Operand::Kind;
  std::vector<Operand> operands;
  for (const Field& element : elements.Items()) {
    element.AllowOnly(
        {"border", "cat_feature_index", "combination_element", "float_feature_index", "value"});
    const std::string_view kind = element["combination_element"].Text();
    if (kind == "cat_feature_value") {
      operands.push_back({kHash, Categorical(element["cat_feature_index"])});
    } else if (kind == "float_feature") {
      const NumericColumn& numeric = Numeric(element["float_feature_index"]);
      operands.push_back({numeric.missing_is_high ? kAboveOrMissing : kAbove, numeric.column,
                          RoundToFloat32(element["border"].Real())});
    } else if (kind == "cat_feature_exact_value") {
      operands.push_back({kEquals, Categorical(element["cat_feature_index"]),
                          static_cast<double>(ReadHash(element["value"]))});
    } else {
      element.Fail("is of an unknown kind, ", Quote(kind));
    }
  }
  if (operands.empty()) elements.Fail("is empty");
  return operands;
}

void CatboostFeatures::ReadStatistics(const Field& root) {
  std::map<Program::Player, uint32_t> players;
  for (const uint32_t column : categorical_) players[{column}] = column;
  for (const Field& ctr : root["features_info"]["ctrs"].Items()) {
    const std::vector<Operand> operands = ReadOperands(ctr["elements"]);
    if (!root.ok()) return;
    Program::Player columns;
    for (const Operand& operand : operands) {
      if (operand.kind == Operand::Kind::kHash) columns.push_back(operand.input);
    }
    if (columns.empty()) return ctr.Fail("combines no categorical feature");
    std::ranges::sort(columns);
    if (!players.contains(columns)) players[columns] = program_.AddPlayer(columns);

    const uint32_t feature = program_.features().size();
    const Field data = root["ctr_data"][ctr["identifier"].Text()];
    program_.AddFeature({absl::StrCat("ctr", feature - program_.schema().size()),
                         AddStatistic(ctr, data, operands, program_), players[columns]});
    for (const double border : ctr["borders"].Reals()) {
      statistic_splits_.emplace_back(feature, border);
    }
  }
}

Node CatboostFeatures::ReadSplit(const Field& split, Tree& tree) const {
  split.AllowOnly({"border", "cat_feature_index", "ctr_target_border_idx", "float_feature_index",
                   "split_index", "split_type", "value"});
  Node node{.test = Node::Test::kLessOrEqual, .missing_left = true};
  const std::string_view type = split["split_type"].Text();
  if (type == "FloatFeature") {
    const NumericColumn& numeric = Numeric(split["float_feature_index"]);
    node.feature = numeric.column;
    node.threshold = RoundToFloat32(split["border"].Real());
    node.missing_left = !numeric.missing_is_high;
  } else if (type == "OneHotFeature") {
    node = {.feature = static_cast<int32_t>(Categorical(split["cat_feature_index"])),
            .index = static_cast<int32_t>(tree.sets.size()),
            .test = Node::Test::kInSet};
    tree.sets.push_back({ReadHash(split["value"])});
  } else if (type == "OnlineCtr") {
    const int64_t index = split["split_index"].Integer(
        first_statistic_split_, first_statistic_split_ + std::ssize(statistic_splits_) - 1);
    if (!split.ok()) return node;
    const auto [feature, border] = statistic_splits_[index - first_statistic_split_];
    node.feature = feature;
    node.threshold = RoundToFloat32(border);
    if (split["border"].Real() != border) {
      split.Fail("does not have the border that its split_index names");
    }
  } else {
    split.Fail("is of an unknown type, ", Quote(type));
  }
  return node;
}

}  // namespace understory
