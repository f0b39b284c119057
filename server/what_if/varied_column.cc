#include "server/what_if/varied_column.h"

#include <algorithm>
#include <numeric>

#include "absl/time/time.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/column_writer.h"
#include "models/batch/dates.h"
#include "models/batch/row_error.h"
#include "server/what_if/varied_row.h"

namespace understory::what_if {
namespace {

using google::protobuf::Value;

constexpr size_t kMostCurves = 1000;
constexpr int kMostNamedCategories = 10'000;
constexpr int64_t kMostAssumedCodes = 1024;
constexpr double kEarliestDate = -6e10;  // In the first century.

bool IsBoolean(const Column& column) {
  return column.vocabulary != nullptr ? column.vocabulary->type() == Vocabulary::Type::kBool
                                      : column.type == ValueType::kBool;
}

absl::StatusOr<double> BoundIn(const Value& value, const Column& column) {
  if (column.kind == Column::Kind::kDate && value.has_string_value()) {
    return ParseDate(value.string_value());
  }
  const std::optional<double> number =
      value.has_number_value() ? value.number_value() : ParseDouble(value.string_value());
  if (!number || std::isnan(*number)) return Invalid("it must be a number");
  return *number;
}

// Reads a category as a cell of a row would be read.
absl::Status AddCategory(const Value& value, VariedColumn& varied) {
  v1::Text text;
  RETURN_IF_ERROR(AppendUntyped(value, text));
  Rows rows;
  ColumnWriter writer(varied.program->schema(), varied.index, rows);
  RETURN_IF_ERROR(writer.AddText(text.values()));
  std::move(writer).Finish();
  const CellValue cell = ReadCell(varied.program->reader(varied.index), varied.program->lookups(),
                                  rows.sources[0], 0, 0);
  if (cell.problem != Problem::kNone) {
    return Invalid(Quote(text.values()), " is not one of its categories");
  }
  if (varied.column().kind != Column::Kind::kHashed) {
    varied.categories.push_back(cell.value);
    return absl::OkStatus();
  }
  const Bytes spelt = ReadText(rows.sources[0], 0);
  if (std::ranges::count(varied.texts, std::string_view(spelt.data, spelt.size)) == 0) {
    varied.categories.push_back(varied.texts.size());
    varied.texts.emplace_back(spelt.data, spelt.size);
  }
  return absl::OkStatus();
}

// Every category that the model knows, perhaps with repeats. A column of plain codes has no
// vocabulary, so it gets those that a tree tests and those among the training sample's quantiles.
// Without a sample, its codes are taken to count from 0.
std::vector<double> AllCategories(const Scorer& scorer, const VariedColumn& varied) {
  const Column& column = varied.column();
  const std::vector<int64_t> tested = column.kind == Column::Kind::kCode
                                          ? CutsOn(scorer.model().plan(), varied.index, true)
                                          : std::vector<int64_t>();
  std::vector<double> all(column.vocabulary != nullptr ? column.vocabulary->size()
                          : IsBoolean(column)          ? 2
                          : tested.empty() ? 0
                                           : std::min(tested.back(), kMostAssumedCodes));
  std::iota(all.begin(), all.end(), 0);
  if (const auto& seen = DistributionOf(scorer, varied.index).quantiles();
      !tested.empty() && !seen.empty()) {
    all.clear();
    std::ranges::copy_if(seen, std::back_inserter(all), [](double code) { return code >= 0; });
  }
  all.insert(all.end(), tested.begin(), tested.end());
  const auto& fillers = DistributionOf(scorer, varied.index).fillers();
  std::erase_if(all, [&](double code) { return std::ranges::count(fillers, code) > 0; });
  return all;
}

absl::Status ListCategories(const Scorer& scorer, VariedColumn& varied) {
  const Column& column = varied.column();
  const v1::Variation& variation = varied.variation;
  if (variation.has_step() || variation.has_spread() ||
      (column.takes_text() &&
       (variation.has_min() || variation.has_max() || variation.direction() != 0))) {
    return Invalid("it holds categories, so it takes no step or spread",
                   column.takes_text() ? ", direction, min or max" : "");
  }
  if (variation.categories_size() > kMostNamedCategories) {
    return Invalid("it names more than ", kMostNamedCategories, " categories");
  }
  for (const Value& value : variation.categories()) RETURN_IF_ERROR(AddCategory(value, varied));
  if (variation.categories().empty() && column.kind == Column::Kind::kHashed) {
    if (!IsBoolean(column)) {
      return Invalid("the model does not store its categories, so name those to try");
    }
    varied.texts = {"0", "1"};
  }
  std::vector<double>& categories = varied.categories;
  if (variation.categories().empty()) categories = AllCategories(scorer, varied);
  std::ranges::sort(categories);
  categories.erase(std::unique(categories.begin(), categories.end()), categories.end());
  std::erase_if(categories, [&](double category) {
    return !column.takes_text() && !varied.range.Has(varied.NumberOf(category));
  });
  return absl::OkStatus();
}

}  // namespace

double VariedColumn::NumberOf(double value) const {
  if (column().takes_text() || std::isnan(value)) return kMissing;
  const auto& vocabulary = column().vocabulary;
  if (vocabulary == nullptr) return value;
  return value < vocabulary->size() ? vocabulary->numbers()[std::lround(value)].real : kMissing;
}

double VariedColumn::ReadingOf(double value) const {
  if (column().kind != Column::Kind::kHashed) return value;
  const std::string_view text = TextOf(value);
  return CategoryHash({text.data(), static_cast<uint32_t>(text.size())});
}

std::string_view VariedColumn::TextOf(double category) const {
  return (texts.empty() ? column().vocabulary->texts() : texts)[std::lround(category)];
}

Value VariedColumn::Shown(double value) const {
  Value shown;
  if (std::isnan(value)) return ValueOf(Number());
  if (IsBoolean(column())) {
    shown.set_bool_value(column().takes_text() ? TextOf(value) != "0" : NumberOf(value) != 0);
  } else if (column().takes_text()) {
    const auto integer = column().hashes_integers() ? ParseInteger(TextOf(value)) : std::nullopt;
    if (integer) return ValueOf(FromInteger(*integer));
    shown.set_string_value(TextOf(value));
  } else if (is_date()) {
    const char* format = std::fmod(value, kSecondsInDay) == 0 ? "%E4Y-%m-%d"
                         : column().clock_time                ? "%E4Y-%m-%dT%H:%M:%E*S"
                                                              : "%E4Y-%m-%dT%H:%M:%E*SZ";
    shown.set_string_value(
        absl::FormatTime(format, absl::UnixEpoch() + absl::Seconds(value), absl::UTCTimeZone()));
  } else if (column().vocabulary != nullptr) {
    return ValueOf(column().vocabulary->numbers()[std::lround(value)]);
  } else {
    return ValueOf(Number{value});
  }
  return shown;
}

double VariedColumn::ValueIn(const Rows& rows, int64_t row) const {
  const auto [source, position] = rows.place(index);
  if (!is_listed) return ReadNumber(rows.sources[source], row, position).real;
  return ReadCell(program->reader(index), program->lookups(), rows.sources[source], row, position)
      .value;
}

Value VariedColumn::ShownIn(const Query& query, int64_t row) const {
  const double value = ValueIn(query.rows, row);
  const auto& vocabulary = column().vocabulary;
  const bool is_known = vocabulary != nullptr ? value < vocabulary->size() : !column().takes_text();
  return is_known ? Shown(value) : CellAsSent(query, row, index);
}

absl::StatusOr<VariedColumn> ReadVariation(const Scorer& scorer, uint32_t index,
                                           const v1::Variation& variation) {
  VariedColumn varied{&scorer.model().plan().program, index, variation};
  const Column& column = varied.column();
  const double lowest = varied.is_date() ? kEarliestDate : -kFarthest;
  varied.range = {lowest, kFarthest};
  if (variation.has_min()) {
    ASSIGN_OR_RETURN(const double least, At(BoundIn(variation.min(), column), "min"));
    varied.range.low = std::max(varied.range.low, least);
  }
  if (variation.has_max()) {
    ASSIGN_OR_RETURN(const double most, At(BoundIn(variation.max(), column), "max"));
    varied.range.high = std::min(varied.range.high, most);
  }
  if (varied.range.low > kFarthest) return Invalid("its min must be at most ", kFarthest);
  if (varied.range.high < lowest) {
    return varied.is_date() ? Invalid("its max must not be before the year 100")
                            : Invalid("its max must be at least ", lowest);
  }
  if (!varied.range.has_numbers()) return Invalid("its min is above its max");
  varied.is_listed =
      IsBoolean(column) || (column.kind != Column::Kind::kNumber && !varied.is_date());
  if (varied.is_listed) {
    RETURN_IF_ERROR(ListCategories(scorer, varied));
    return varied;
  }
  if (!variation.categories().empty()) {
    return Invalid("it holds numbers, so it takes a min and a max, and no categories");
  }
  if (column.rules.out_of_range == Policy::kReject) {
    varied.range.Narrow(column.rules.low, column.rules.high);
  }
  varied.profile = Profile::Of(scorer, index);
  return varied;
}

absl::Status AboutVaried(const absl::Status& status, std::string_view column) {
  if (status.ok()) return status;
  return AboutColumn(At(status, "column ", Quote(column)), column, ErrorKind::kUnreadable);
}

absl::StatusOr<std::vector<NamedColumn>> FindColumns(const Schema& schema,
                                                     const std::vector<std::string>& names,
                                                     const Limits& limits, size_t most) {
  if (names.size() > most) {
    return Invalid(names.size(), " columns would vary, and the limit is ", most, "; name fewer");
  }
  std::vector<NamedColumn> columns;
  for (const std::string& name : names) {
    const std::optional<uint32_t> index = schema.Find(name);
    if (!index) return AboutVaried(Invalid("the model has no such column to vary"), name);
    if (std::ranges::count(columns, *index, &NamedColumn::index) > 0) continue;
    columns.push_back({*index, &v1::Variation::default_instance()});
  }
  for (const auto& [name, variation] : limits) {
    const auto found = std::ranges::find(columns, schema.Find(name), &NamedColumn::index);
    if (found == columns.end()) {
      return AboutVaried(Invalid("it has limits, but is not among the columns that vary"), name);
    }
    found->variation = &variation;
  }
  return columns;
}

absl::Status CheckCanVary(const Rows& rows) {
  if (!rows.extras.base_margins) return absl::OkStatus();
  return Invalid("rows with base margins cannot be varied; export the model with offset=");
}

absl::StatusOr<VariedColumns> ColumnsForCurves(const Scorer& scorer, const Names& vary,
                                               const Limits& limits) {
  const Schema& schema = scorer.schema();
  std::vector<std::string> names(vary.begin(), vary.end());
  for (uint32_t i = 0; vary.empty() && i < schema.size(); ++i) {
    const Column& column = schema.columns()[i];
    if (column.kind != Column::Kind::kHashed || IsBoolean(column) || limits.contains(column.name)) {
      names.push_back(column.name);
    }
  }
  ASSIGN_OR_RETURN(const auto named, FindColumns(schema, names, limits, kMostCurves));
  VariedColumns columns;
  for (const auto& [index, variation] : named) {
    absl::StatusOr<VariedColumn> column = ReadVariation(scorer, index, *variation);
    if (variation->direction() != 0 || variation->has_cost() || variation->has_spread() ||
        variation->has_step()) {
      column = Invalid("a curve takes only min, max and categories");
    }
    RETURN_IF_ERROR(AboutVaried(column.status(), schema.columns()[index].name));
    columns.push_back(*std::move(column));
  }
  return columns;
}

}  // namespace understory::what_if
