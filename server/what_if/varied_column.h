// Works out which columns a curve or a search may vary, and the values that each may take. Those
// come from the request, the owner's policy, the bundle's rules and what the column held in
// training.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "models/preprocessing/interval.h"
#include "server/scoring/scorer.h"
#include "understory/v1/what_if.pb.h"

namespace understory::what_if {

using Names = google::protobuf::RepeatedPtrField<std::string>;
using Limits = google::protobuf::Map<std::string, v1::Variation>;

// No number beyond this is tried, and a step that reaches it is reported as having no end.
inline constexpr double kFarthest = 1e30;
inline constexpr double kSecondsInDay = 86'400;

// It is empty if the bundle has none for the column.
const v1::Distribution& DistributionOf(const Scorer& scorer, uint32_t column);

// What a column of numbers held in training, as far as the bundle tells.
struct Profile {
  // From the bundle's quantiles or, without those, from the trees' thresholds.
  static Profile Of(const Scorer& scorer, uint32_t column);

  Interval usual;  // The 5th to the 95th percentile. It is empty if nothing is known.
  double median = 0;
  double spread = 1;
  double largest = 0;  // In size.
  bool is_whole = false;
  bool is_never_negative = false;
};

// The values of a column are all numbers here: a date is its seconds, and a category its code or,
// if the model knows it only by its hash, its position among `texts`. It points into the model.
struct VariedColumn {
  // The number that a value stands for, or NaN if it is text.
  double NumberOf(double value) const;
  // A value's *reading*: what the preprocessing step that reads the column gives for it.
  double ReadingOf(double value) const;
  std::string_view TextOf(double category) const;
  google::protobuf::Value Shown(double value) const;

  // A row's own number, or the reading of its category.
  double ValueIn(const Rows& rows, int64_t row) const;
  google::protobuf::Value ShownIn(const Query& query, int64_t row) const;

  const Column& column() const { return program->schema().columns()[index]; }
  bool is_date() const { return column().kind == Column::Kind::kDate; }

  const Program* program = nullptr;
  uint32_t index = 0;
  v1::Variation variation;  // For recourse, its cost, spread and step are filled in.

  bool is_listed = false;  // It takes categories, and not numbers.
  std::vector<double> categories;
  std::vector<std::string> texts;

  Interval range;  // The numbers that it may take, or that its categories may be.
  Profile profile;
  bool refines_step = false;  // See Variation.step.
};

using VariedColumns = std::vector<VariedColumn>;

// Fails for rows that bring base margins, which could depend on the columns that vary.
absl::Status CheckCanVary(const Rows& rows);

// The columns that a WhatIfRequest varies, each with its limits.
absl::StatusOr<VariedColumns> ColumnsForCurves(const Scorer& scorer, const Names& vary,
                                               const Limits& limits);

// The same for a RecourseRequest, with the defaults filled in. `policy` is null if the owner has
// none.
absl::StatusOr<VariedColumns> ColumnsForRecourse(const Scorer& scorer,
                                                 const v1::RecoursePolicy* policy,
                                                 const Names& vary, const Limits& limits);

// Fails if the owner's policy does not fit the model.
absl::Status CheckPolicy(const Scorer& scorer, const v1::RecoursePolicy& policy);

// The rest is shared by varied_column.cc and policy.cc.

// Checks one column's min, max and categories against the model.
absl::StatusOr<VariedColumn> ReadVariation(const Scorer& scorer, uint32_t index,
                                           const v1::Variation& variation);
// Puts the column's name before an error, and among its details.
absl::Status AboutVaried(const absl::Status& status, std::string_view column);

struct NamedColumn {
  uint32_t index = 0;
  const v1::Variation* variation = nullptr;
};
// Finds each name in the schema, and gives it its limits. There may be `most` names.
absl::StatusOr<std::vector<NamedColumn>> FindColumns(const Schema& schema,
                                                     const std::vector<std::string>& names,
                                                     const Limits& limits, size_t most);

}  // namespace understory::what_if
