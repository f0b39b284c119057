// Decides how each column may vary in a search for recourse. It checks the request against the
// owner's policy, which a caller may narrow but never widen, and fills in the defaults.
#include <algorithm>
#include <set>

#include "models/base/status.h"
#include "models/base/text.h"
#include "server/what_if/round_numbers.h"
#include "server/what_if/varied_column.h"
#include "server/what_if/varied_row.h"

namespace understory::what_if {
namespace {

bool IsMultiple(double value, double step) { return Multiples(step).AtLeast(value) == value; }

absl::Status CheckNumbers(const v1::Variation& variation) {
  if (!v1::Variation::Direction_IsValid(variation.direction())) {
    return Invalid("its direction is neither up nor down");
  }
  for (const auto& [name, is_set, value] :
       {std::tuple("cost", variation.has_cost(), variation.cost()),
        {"spread", variation.has_spread(), variation.spread()},
        {"step", variation.has_step(), variation.step()}}) {
    if (!is_set) continue;
    if (!(value > 0 && std::isfinite(value))) {
      return Invalid("its ", name, " must be a finite number above zero");
    }
    if (value < 1 / kFarthest || value > kFarthest) {
      return Invalid("its ", name, " must be from ", 1 / kFarthest, " to ", kFarthest);
    }
  }
  return absl::OkStatus();
}

// A column that was never negative in training stays so, unless its min says otherwise.
void SetDefaultMin(VariedColumn& varied) {
  if (varied.variation.has_min() || !varied.profile.is_never_negative || varied.range.high < 0) {
    return;
  }
  varied.range.Narrow(0, kFarthest);
  varied.variation.mutable_min()->set_number_value(varied.range.low);
}

// The name of a field in which `asked` allows what the owner's variation does not, or else null.
const char* WidenedField(const v1::Variation& owners, const VariedColumn& allowed,
                         const VariedColumn& asked) {
  const v1::Variation& both = asked.variation;
  std::set<double> readings;
  for (const double category : allowed.categories) readings.insert(allowed.ReadingOf(category));
  const auto is_allowed = [&](double each) { return readings.contains(asked.ReadingOf(each)); };
  if (owners.direction() != 0 && both.direction() != owners.direction()) return "direction";
  if (asked.range.low < allowed.range.low) return "min";
  if (asked.range.high > allowed.range.high) return "max";
  if (!std::ranges::all_of(asked.categories, is_allowed)) return "categories";
  if (owners.has_cost() && both.cost() != owners.cost()) return "cost";
  if (owners.has_spread() && both.spread() != owners.spread()) return "spread";
  if (owners.has_step() && !IsMultiple(both.step(), owners.step())) return "step";
  return nullptr;
}

// Returns the owner's variation with the caller's over it, unless that would allow more.
absl::StatusOr<v1::Variation> Narrowed(const Scorer& scorer, uint32_t index,
                                       const v1::Variation& owners, const v1::Variation& callers) {
  ASSIGN_OR_RETURN(VariedColumn allowed, ReadVariation(scorer, index, owners));
  SetDefaultMin(allowed);
  v1::Variation both = allowed.variation;
  if (!callers.categories().empty()) both.clear_categories();
  both.MergeFrom(callers);
  ASSIGN_OR_RETURN(const VariedColumn asked, ReadVariation(scorer, index, both));
  const char* widened = WidenedField(owners, allowed, asked);
  if (widened == nullptr) return both;
  return Invalid("the model's owner has fixed its ", widened,
                 ", and a request can only narrow what is allowed; "
                 "`understory describe` or the GetModel call shows the policy");
}

// New values keep within the bundle's rules, even those that only flag.
void KeepWithinRules(VariedColumn& varied) {
  const Rules& rules = varied.column().rules;
  if (rules.out_of_range == Policy::kAllow || varied.column().takes_text()) return;
  varied.range.Narrow(rules.low, rules.high);
  std::erase_if(varied.categories,
                [&](double category) { return !varied.range.Has(varied.NumberOf(category)); });
}

absl::Status FillInNumberDefaults(VariedColumn& varied) {
  v1::Variation& variation = varied.variation;
  const Profile& profile = varied.profile;
  SetDefaultMin(varied);
  if (!variation.has_spread()) variation.set_spread(profile.spread);
  const double finest = PowerOfTenBelow(std::max(std::abs(profile.median), profile.spread) * 1e-10);
  if (variation.has_step()) {
    if (varied.column().type == ValueType::kInteger && !IsMultiple(variation.step(), 1)) {
      return Invalid("it holds whole numbers, so its step must be whole");
    }
    if (variation.step() < finest) return Invalid("its step must be at least ", finest);
  } else {
    const double usual = varied.is_date()   ? kSecondsInDay
                         : profile.is_whole ? 1
                                            : std::min(PowerOfTenBelow(profile.spread / 100), 1.0);
    const double reaching = PowerOfTenBelow(profile.largest * 100 / Multiples::kMostSteps);
    variation.set_step(std::max({usual, finest, reaching}));
    varied.refines_step = !profile.is_whole && !varied.is_date();
  }
  const double farthest = variation.step() * Multiples::kMostSteps;
  // Otherwise no value would be left, and the search would call that a proof.
  if (varied.range.has_numbers() &&
      (varied.range.low > farthest || varied.range.high < -farthest)) {
    return Invalid("its min and max are more than ", Multiples::kMostSteps,
                   " steps from zero; give a larger step");
  }
  varied.range.Narrow(-farthest, farthest);
  return absl::OkStatus();
}

absl::StatusOr<VariedColumn> ResolveColumn(const Scorer& scorer, uint32_t index,
                                           const v1::Variation* owners, v1::Variation variation) {
  RETURN_IF_ERROR(CheckNumbers(variation));
  if (owners != nullptr) {
    ASSIGN_OR_RETURN(variation, Narrowed(scorer, index, *owners, variation));
  }
  if (!variation.has_cost()) variation.set_cost(1);
  ASSIGN_OR_RETURN(VariedColumn varied, ReadVariation(scorer, index, variation));
  KeepWithinRules(varied);
  if (!varied.is_listed) RETURN_IF_ERROR(FillInNumberDefaults(varied));
  return varied;
}

// In the order of their names, since a map has none.
std::vector<std::string> NamesIn(const Limits& limits) {
  std::vector<std::string> names;
  for (const auto& [name, variation] : limits) names.push_back(name);
  std::ranges::sort(names);
  return names;
}

}  // namespace

absl::StatusOr<VariedColumns> ColumnsForRecourse(const Scorer& scorer,
                                                 const v1::RecoursePolicy* policy,
                                                 const Names& vary, const Limits& limits) {
  const Schema& schema = scorer.schema();
  const std::vector<std::string> names = vary.empty()
                                             ? NamesIn(policy != nullptr ? policy->vary() : limits)
                                             : std::vector<std::string>(vary.begin(), vary.end());
  if (names.empty()) return Invalid("nothing varies unless it is named; name the columns in vary");
  ASSIGN_OR_RETURN(const auto named, FindColumns(schema, names, limits, VariedRow::kMostColumns));
  std::vector<NamedColumn> allowed;
  if (policy != nullptr) {
    ASSIGN_OR_RETURN(allowed, FindColumns(schema, NamesIn(policy->vary()), policy->vary(),
                                          VariedRow::kMostColumns));
  }
  VariedColumns columns;
  for (const auto& [index, variation] : named) {
    const auto owners = std::ranges::find(allowed, index, &NamedColumn::index);
    absl::StatusOr<VariedColumn> column =
        policy == nullptr         ? ResolveColumn(scorer, index, nullptr, *variation)
        : owners != allowed.end() ? ResolveColumn(scorer, index, owners->variation, *variation)
                                  : Invalid("the model's owner does not let it vary");
    RETURN_IF_ERROR(AboutVaried(column.status(), schema.columns()[index].name));
    columns.push_back(*std::move(column));
  }
  return columns;
}

absl::Status CheckPolicy(const Scorer& scorer, const v1::RecoursePolicy& policy) {
  if (policy.vary().empty()) return absl::OkStatus();
  return ColumnsForRecourse(scorer, nullptr, {}, policy.vary()).status();
}

}  // namespace understory::what_if
