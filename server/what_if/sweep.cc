#include "server/what_if/sweep.h"

#include <algorithm>

#include "models/batch/dates.h"
#include "server/what_if/edges.h"
#include "server/what_if/round_numbers.h"

namespace understory::what_if {
namespace {

// Round values that cover the usual ones and the row's own, unless the request gave the ends.
std::vector<double> GridFor(const VariedColumn& column, double own) {
  const Profile& profile = column.profile;
  const bool has_own = column.range.Has(own);
  Interval span = profile.usual;
  if (has_own || !span.has_numbers()) span.Include(has_own ? own : 0);
  const double margin = profile.usual.has_numbers() ? profile.spread / 4
                        : column.is_date()          ? profile.spread
                                                    : std::max(std::abs(span.low), 1.0);
  span = {span.low >= 0 && profile.is_never_negative ? std::max(span.low - margin, 0.0)
                                                     : span.low - margin,
          span.high + margin};
  const double width = span.high - span.low;
  if (column.variation.has_min() && column.range.low > -kFarthest) span.low = column.range.low;
  if (column.variation.has_max() && column.range.high < kFarthest) span.high = column.range.high;
  span.Narrow(column.range.low, column.range.high);
  if (!span.has_numbers()) {
    span = span.low == column.range.low ? Interval{span.low, span.low + width}
                                        : Interval{span.high - width, span.high};
    span.Narrow(column.range.low, column.range.high);
  }

  const double unit = column.is_date() ? kSecondsInDay : 1;
  const double least = std::max({(span.high - span.low) / kGridSteps / unit,
                                 profile.is_whole || column.is_date() ? 1 : 1 / kFarthest,
                                 std::abs(span.low) * 1e-12 / unit});
  double step = PowerOfTenBelow(least);
  step *= step >= least ? 1 : 2 * step >= least ? 2 : 5 * step >= least ? 5 : 10;
  const Multiples multiples(step * unit);
  std::vector<double> grid;
  for (double value = multiples.AtLeast(span.low); value <= span.high;) {
    grid.push_back(value);
    value = multiples.AtLeast(value + step * unit / 2);
  }
  if (has_own && !std::ranges::binary_search(grid, own)) {
    grid.insert(std::ranges::lower_bound(grid, own), own);
  }
  return grid;
}

std::optional<std::vector<double>> EdgesOf(const Plan& plan, const VariedColumn& column,
                                           const Rows* rows, int64_t row) {
  VariedRow varied(plan, {&column.index, 1}, rows, row);
  varied.Set(0, column.range);
  const bool can_be_smooth = !plan.linear_terms.empty() || !plan.program.offsets().empty();
  if (can_be_smooth && (varied.Bound().smooth & 1) != 0) return std::nullopt;
  std::vector<VariedRow::Test> tests = varied.OpenTests();
  std::erase_if(tests, [&](const auto& test) { return (varied.ColumnsOf(test) & 1) == 0; });
  // Where a feature mixes the column with another, each row has edges of its own.
  const auto is_mixed = [&](const auto& test) { return varied.ColumnsOf(test) != 1; };
  if (std::ranges::any_of(tests, is_mixed)) return std::nullopt;
  return FindEdges(varied, 0, column.range, tests);
}

// For a date it is a midnight if it can be, beside the end that the step has.
double RoundValueIn(const VariedColumn& column, const v1::Curve::Step& step) {
  const double low = step.has_low() ? step.low() : column.range.low;
  const double high = step.has_high() ? std::nextafter(step.high(), -HUGE_VAL) : column.range.high;
  if (!column.is_date() || (!step.has_low() && !step.has_high())) return Roundest(low, high);
  for (const double unit : {kSecondsInDay, 3600.0, 1.0}) {
    const double value =
        step.has_low() ? Multiples(unit).AtLeast(low) : Multiples(unit).AtMost(high);
    if (value >= low && value <= high) return value;
  }
  return low;
}

}  // namespace

Sweep Sweep::Of(const Scorer& scorer, const VariedColumn& column, const Rows& rows, int64_t row,
                bool for_any_row) {
  Sweep sweep{.column = &column, .values = column.categories, .for_any_row = for_any_row};
  if (!column.is_listed && column.range.has_numbers()) {
    auto edges = EdgesOf(scorer.model().plan(), column, for_any_row ? nullptr : &rows, row);
    sweep.on_grid = !edges;
    if (edges) edges->insert(edges->begin(), column.range.low);
    const bool needs_row = !for_any_row || !column.profile.usual.has_numbers();
    sweep.values = edges ? *std::move(edges)
                         : GridFor(column, needs_row ? column.ValueIn(rows, row) : kMissing);
  }
  sweep.values.push_back(kMissing);
  sweep.sums.resize(sweep.values.size() * (scorer.outputs() + 1));
  sweep.classes.resize(sweep.values.size());
  return sweep;
}

v1::Curve Sweep::ToCurve(const Scorer& scorer) const {
  v1::Curve curve;
  curve.set_column(column->column().name);
  curve.set_on_grid(on_grid);
  const size_t width = scorer.outputs() + 1;
  const auto answer = [&](size_t i) { return std::span(sums).subspan(i * width, width); };
  const size_t ranges = column->is_listed || on_grid ? 0 : values.size() - 1;
  curve.set_of_ranges(ranges > 0);
  const double farthest = column->is_date() ? kLatestDate / 2 : kFarthest;
  for (size_t i = 0, next = 1; i < values.size(); i = next++) {
    while (next < ranges && std::ranges::equal(answer(i), answer(next))) ++next;
    if (std::isnan(answer(i)[0])) continue;
    v1::Curve::Step& step = *curve.add_steps();
    if (i < ranges) {
      const double high =
          next < ranges ? values[next] : std::nextafter(column->range.high, HUGE_VAL);
      if (values[i] > -farthest) step.set_low(values[i]);
      if (high < farthest) step.set_high(high);
    }
    *step.mutable_value() = column->Shown(i < ranges ? RoundValueIn(*column, step) : values[i]);
    for (const double sum : answer(i).first(width - 1)) step.add_prediction(sum / weight);
    if (scorer.gives_points()) step.set_score(answer(i).back() / weight);
    if (!scorer.classes().empty() && !for_any_row) {
      step.set_predicted_class(scorer.classes()[classes[i]]);
    }
  }
  return curve;
}

}  // namespace understory::what_if
