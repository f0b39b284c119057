#include "server/what_if/dimension.h"

#include <algorithm>
#include <numeric>

namespace understory::what_if {
namespace {

// A narrow range's number may have up to three more digits than the step.
constexpr double kFinestShareOfStep = 1e-3;

double Before(double value) { return std::nextafter(value, -HUGE_VAL); }

}  // namespace

Dimension::Dimension(const VariedColumn& column, double own)
    : column_(column),
      own_(own),
      is_flat_(column.is_listed || !std::isfinite(own)),
      multiples_(column.is_listed ? 1 : column.variation.step()),
      allowed_(column.range),
      origin_(is_flat_ ? -HUGE_VAL : own),
      others_{origin_} {
  // With no number of its own, either direction is open.
  const double number = column.NumberOf(own);
  if (column.variation.direction() == v1::Variation::DIRECTION_UP) {
    allowed_.Narrow(number, HUGE_VAL);
  }
  if (column.variation.direction() == v1::Variation::DIRECTION_DOWN) {
    allowed_.Narrow(-HUGE_VAL, number);
  }
  if (!column.is_listed) return;
  std::ranges::copy_if(column.categories, std::back_inserter(categories_), [&](double category) {
    return column.ReadingOf(category) != own &&
           (column.column().takes_text() || allowed_.Has(column.NumberOf(category)));
  });
  allowed_ = {0, std::ssize(categories_) - 1.0};
}

void Dimension::SetEdges(std::vector<double> edges) {
  edges_ = std::move(edges);
  const Multiples finest(column_.variation.step() * kFinestShareOfStep);
  for (size_t i = 0; column_.refines_step && !edges_.empty() && i <= edges_.size(); ++i) {
    const double low = i == 0 ? allowed_.low : edges_[i - 1];
    const double high = i == edges_.size() ? allowed_.high : Before(edges_[i]);
    if (multiples_.AtLeast(low) > high && finest.AtLeast(low) <= high) {
      others_.push_back(Roundest(low, high));
    }
  }
  std::ranges::sort(others_);
}

double Dimension::AtLeast(double position) const {
  const auto other = std::ranges::lower_bound(others_, position);
  double found = other == others_.end() ? HUGE_VAL : *other;
  if (position <= allowed_.high && allowed_.has_numbers()) {
    const double multiple = multiples_.AtLeast(std::max(position, allowed_.low));
    if (multiple <= allowed_.high) found = std::min(found, multiple);
  }
  return found;
}

double Dimension::AtMost(double position) const {
  const auto other = std::ranges::upper_bound(others_, position);
  double found = other == others_.begin() ? -HUGE_VAL : other[-1];
  if (position >= allowed_.low && allowed_.has_numbers()) {
    const double multiple = multiples_.AtMost(std::min(position, allowed_.high));
    if (multiple >= allowed_.low) found = std::max(found, multiple);
  }
  return found;
}

Interval Dimension::All() const { return {AtLeast(-HUGE_VAL), AtMost(HUGE_VAL)}; }

double Dimension::Cheapest(const Interval& span) const {
  if (span.Has(origin_) || !is_flat_) return std::clamp(origin_, span.low, span.high);
  return AtLeast(std::clamp(column_.profile.median, span.low, span.high));
}

double Dimension::CostOf(double position) const {
  if (position == origin_) return 0;
  const v1::Variation& variation = column_.variation;
  return variation.cost() * (is_flat_ ? 1 : std::abs(position - origin_) / variation.spread());
}

double Dimension::CostAcross(const Interval& span) const {
  const v1::Variation& variation = column_.variation;
  return variation.cost() * (column_.is_listed ? 1 : (span.high - span.low) / variation.spread());
}

Interval Dimension::CheaperThan(Interval span, double most) const {
  if (is_flat_) return most > column_.variation.cost() ? span : Interval{origin_, origin_};
  const double reach = most / column_.variation.cost() * column_.variation.spread();
  const double cheapest = Cheapest(span);
  if (span.low < origin_ - reach) span.low = std::min(AtLeast(origin_ - reach), cheapest);
  if (span.high > origin_ + reach) span.high = std::max(AtMost(origin_ + reach), cheapest);
  return span;
}

std::array<Interval, 2> Dimension::Halve(const Interval& span) const {
  const auto first = std::ranges::upper_bound(edges_, span.low);
  const auto last = std::ranges::upper_bound(edges_, span.high);
  const double cheapest = Cheapest(span);
  double cut = 0;  // The upper half starts here.
  if (is_flat_ && span.Has(origin_)) {
    cut = allowed_.low;
  } else if (first < last) {
    cut = first[(last - first) / 2];
  } else {
    // A span may reach very far, so it is cut at distances that double.
    const double near = column_.is_listed ? HUGE_VAL
                        : is_flat_ ? std::abs(cheapest) + column_.variation.spread()
                                   : std::abs(cheapest - origin_) + column_.variation.spread();
    cut = std::clamp(std::midpoint(span.low, span.high), cheapest - near, cheapest + near);
    cut = std::max(cut, std::nextafter(span.low, HUGE_VAL));
  }
  const Interval lower{span.low, AtMost(Before(cut))}, upper{AtLeast(cut), span.high};
  return lower.Has(cheapest) ? std::array{lower, upper} : std::array{upper, lower};
}

Interval Dimension::Readings(const Interval& span) const {
  if (!is_flat_) return span;
  Interval readings, changed = span;
  if (span.Has(origin_)) {
    readings.Include(own_);
    changed.low = allowed_.low;
  }
  if (!changed.has_numbers()) return readings;
  const auto include = [&](double position) {
    readings.Include(column_.ReadingOf(ValueAt(position)));
  };
  include(changed.low);
  include(changed.high);
  // Codes rise with their positions, and hashes do not.
  for (int64_t i = std::llround(changed.low); !column_.texts.empty() && i < changed.high; ++i) {
    include(i);
  }
  return readings;
}

double Dimension::ValueAt(double position) const {
  return column_.is_listed ? categories_[std::lround(position)] : position;
}

}  // namespace understory::what_if
