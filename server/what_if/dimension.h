// One axis of a search for recourse: the values that one cell may take, and what each costs.
//
// Each value has a *position*, so that numbers and categories can be searched alike. A number's
// position is the number itself. Categories count from 0, and a row's own category, or its missing
// number, is at minus infinity. A *span* is an interval whose ends are both allowed positions, and
// it stands for all the allowed positions within it.
//
// For example, a loan's term of 36 that may only fall, to at least 12 in steps of 12, has the
// positions 12, 24 and 36. Its whole span is [12, 36], and the cheapest position in [12, 24] is 24.
#pragma once

#include <array>
#include <vector>

#include "server/what_if/round_numbers.h"
#include "server/what_if/varied_column.h"

namespace understory::what_if {

// Keeps a reference to the column.
class Dimension {
 public:
  // `own` is the row's value, as VariedColumn::ValueIn gives it.
  Dimension(const VariedColumn& column, double own);

  // The numbers that it may become, besides its own. It is empty for categories.
  Interval numbers() const { return column_.is_listed ? Interval() : allowed_; }
  // Gives it the numbers at which the row could change leaves. See FindEdges.
  void SetEdges(std::vector<double> edges);

  // The span of every position that is allowed.
  Interval All() const;
  // The position of the row's own value, which costs nothing.
  double origin() const { return origin_; }
  double Cheapest(const Interval& span) const;
  double CostOf(double position) const;
  // What it would cost to go from one end to the other.
  double CostAcross(const Interval& span) const;
  // The part of the span that costs less than `most`. Its cheapest position must cost less.
  Interval CheaperThan(Interval span, double most) const;
  // Cuts a span of several positions in two. The first half has the cheapest position.
  std::array<Interval, 2> Halve(const Interval& span) const;

  // The range that the preprocessing would read for the span's values. See VariedRow::Set.
  Interval Readings(const Interval& span) const;
  // The value at a position other than the origin, in the form that VariedColumn uses.
  double ValueAt(double position) const;

 private:
  // The nearest allowed position on each side, or infinity if there is none.
  double AtLeast(double position) const;
  double AtMost(double position) const;

  const VariedColumn& column_;
  const double own_;
  const bool is_flat_;  // Every change costs the same.
  const Multiples multiples_;
  std::vector<double> categories_;
  Interval allowed_;  // The positions of new values lie within this.
  double origin_;
  std::vector<double> others_;  // Rising: the positions that are allowed besides the multiples.
  std::vector<double> edges_;
};

}  // namespace understory::what_if
