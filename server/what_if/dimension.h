// The values that one column of one row may take in a search, in order, and what each costs.
//
// Each value has a *position*. A number's is itself. Categories count from 0, and a row's own
// category, or its missing number, lies before all the others. A *span* is an interval whose ends
// are both positions that are allowed, and it stands for all the allowed ones within it.
#pragma once

#include <array>
#include <vector>

#include "server/what_if/round_numbers.h"
#include "server/what_if/varied_column.h"

namespace understory::what_if {

// It refers to the column.
class Dimension {
 public:
  // `own` is the row's value, as VariedColumn::ValueIn gives it.
  Dimension(const VariedColumn& column, double own);

  // The numbers that it may become, besides its own. It is empty for categories.
  Interval numbers() const { return column_.is_listed ? Interval() : allowed_; }
  // Tells it where among those the trees could change leaves. See FindEdges.
  void SetEdges(std::vector<double> edges);

  Interval All() const;
  double origin() const { return origin_; }
  double Cheapest(const Interval& span) const;
  double CostOf(double position) const;
  // What it would cost to go from one end to the other.
  double CostAcross(const Interval& span) const;
  // The part of the span that costs less than `most`, which its cheapest position must.
  Interval Afforded(Interval span, double most) const;
  // Two spans that make up one of several positions. The first has its cheapest.
  std::array<Interval, 2> Halve(const Interval& span) const;

  // For VariedRow::Set.
  Interval Readings(const Interval& span) const;
  // As VariedColumn has it. The position is not the origin.
  double ValueAt(double position) const;

 private:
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
