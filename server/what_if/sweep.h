// The values at which one column is tried for a curve, and the answers that they got.
//
// A tree's answer is constant between its thresholds, so one value from each range between them
// gives the exact curve. If the trees test age < 30 and age < 50, there are three ranges to try.
// Where the ranges cannot be found, or the answer is not constant within them, as with an exposure,
// the sweep is a grid of round values instead. Neighbouring ranges with one answer are merged.
#pragma once

#include <cstdint>
#include <vector>

#include "server/what_if/varied_column.h"

namespace understory::what_if {

inline constexpr int kGridSteps = 100;

// Keeps a pointer to the column.
struct Sweep {
  // With `for_any_row` it suits every row, and `row` only helps to place a grid.
  static Sweep Of(const Scorer& scorer, const VariedColumn& column, const Rows& rows, int64_t row,
                  bool for_any_row);

  // The weighted means of the rows that it was scored on.
  v1::Curve ToCurve(const Scorer& scorer) const;

  const VariedColumn* column = nullptr;
  std::vector<double> values;  // Each range's least. Missing, as NaN, is the last.
  bool on_grid = false;
  bool for_any_row = false;

  double weight = 0;
  std::vector<double> sums;  // [value][each output, and then the score]. NaN if it was rejected.
  std::vector<uint32_t> classes;  // [value], of the latest row.
};

}  // namespace understory::what_if
