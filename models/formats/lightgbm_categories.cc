#include "models/formats/lightgbm_categories.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_split.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/formats/json_parser.h"

namespace understory {
namespace {

constexpr int32_t kImpossible = 1 << 28;
constexpr size_t kMaxCandidates = 1 << 26;

absl::StatusOr<Vocabulary> ReadList(const Field& list) {
  const std::vector<Field> levels = list.Items();
  if (std::ranges::all_of(levels, &Field::is_text)) {
    std::vector<std::string> texts;
    texts.reserve(levels.size());
    for (const Field& level : levels) texts.emplace_back(level.Text());
    return Vocabulary::OfTexts(std::move(texts));
  }
  if (std::ranges::any_of(levels, &Field::is_text)) {
    return Invalid(
        "a column's categories mix text and numbers; convert them to one type and train again");
  }
  using enum Vocabulary::Type;
  const auto type = std::ranges::all_of(levels, &Field::is_bool)      ? kBool
                    : std::ranges::all_of(levels, &Field::is_integer) ? kInteger
                                                                      : kReal;
  std::vector<Number> numbers;
  numbers.reserve(levels.size());
  for (const Field& level : levels) {
    numbers.push_back(type == kReal ? FromReal(level.Real()) : FromInteger(level.Integer()));
  }
  return Vocabulary::OfNumbers(type, std::move(numbers));
}

// Returns how many levels a list needs for the column's training values to be its codes.
double LevelsNeeded(const ColumnEvidence& column) {
  if (column.info == "none") return 0;
  const double least = column.info.starts_with('[') ? 0 : -1;  // -1 is the bin of missing values.
  double needed = 0;
  for (const std::string_view item :
       absl::StrSplit(column.info, absl::ByAnyChar("[:]"), absl::SkipEmpty())) {
    const double code = ParseDouble(item).value_or(INFINITY);
    needed = std::max(needed, code >= least && code == std::trunc(code) ? code + 1 : INFINITY);
  }
  return needed;
}

// Returns the cheapest assignment, preferring earlier columns, or nothing if none fits.
std::vector<uint32_t> EarliestCheapest(const std::vector<double>& sizes,
                                       const std::vector<double>& needed,
                                       const std::vector<int32_t>& prices) {
  // cost[list][skipped] is the least price of the lists from `list` on, after skipping columns.
  const size_t spare = needed.size() - sizes.size();
  std::vector cost(sizes.size() + 1, std::vector<int32_t>(spare + 2, kImpossible));
  std::ranges::fill(cost.back(), 0);
  const auto take = [&](size_t list, size_t skipped) {
    const size_t column = list + skipped;
    return needed[column] > sizes[list] ? kImpossible : prices[column] + cost[list + 1][skipped];
  };
  for (size_t list = sizes.size(); list-- > 0;) {
    for (size_t skipped = spare + 1; skipped-- > 0;) {
      cost[list][skipped] = std::min(take(list, skipped), cost[list][skipped + 1]);
    }
  }
  if (cost[0][0] >= kImpossible) return {};
  std::vector<uint32_t> assignment;
  for (size_t list = 0, skipped = 0; list < sizes.size(); ++list) {
    while (take(list, skipped) != cost[list][skipped]) ++skipped;
    assignment.push_back(list + skipped);
  }
  return assignment;
}

}  // namespace

absl::StatusOr<std::vector<Vocabulary>> ReadLevels(std::string_view json) {
  ASSIGN_OR_RETURN(const Json document, ParseJson(json));
  absl::Status status;
  std::vector<Vocabulary> lists;
  for (const Field& list : Field(document, status).Items()) {
    ASSIGN_OR_RETURN(lists.emplace_back(), ReadList(list));
  }
  RETURN_IF_ERROR(status);
  return lists;
}

absl::StatusOr<std::vector<uint32_t>> AssignLevels(std::span<const Vocabulary> lists,
                                                   std::span<const ColumnEvidence> columns) {
  if (lists.empty()) return std::vector<uint32_t>();
  absl::Status in_doubt =
      Invalid("the file does not tell which columns its ", Count(lists.size(), "list"),
              " of categories belong to; name them as \"category_columns\" in serving.json: "
              "list(X.select_dtypes(\"category\"))");
  if (lists.size() > columns.size() ||
      lists.size() * (columns.size() - lists.size()) > kMaxCandidates) {
    return in_doubt;
  }
  std::vector<double> sizes;
  std::vector<double> needed;
  std::vector<int32_t> prices;
  for (const Vocabulary& list : lists) sizes.push_back(list.size());
  for (const ColumnEvidence& column : columns) {
    needed.push_back(LevelsNeeded(column));
    prices.push_back(column.categorical ? 0 : 1);
  }
  std::vector<uint32_t> earliest = EarliestCheapest(sizes, needed, prices);
  if (earliest.empty()) return in_doubt;
  // The same search from the other end gives the latest column that each list could have.
  std::ranges::reverse(sizes);
  std::ranges::reverse(needed);
  std::ranges::reverse(prices);
  const std::vector<uint32_t> mirrored = EarliestCheapest(sizes, needed, prices);
  for (size_t list = 0; list < lists.size(); ++list) {
    const size_t latest = columns.size() - 1 - mirrored[lists.size() - 1 - list];
    for (size_t column = earliest[list]; latest != earliest[list] && column <= latest; ++column) {
      if (columns[column].used && LevelsNeeded(columns[column]) <= lists[list].size()) {
        return in_doubt;
      }
    }
  }
  return earliest;
}

}  // namespace understory
