// Runs preprocessing steps on ranges of values, to find what a whole range could become.
//
// The ends are computed by the same functions as single values are, and rounding keeps their order.
// So a result holds every value that the step can give, with no allowance for error. It may hold
// more, such as when one value is used twice, and is exact where the inputs are single values.
#pragma once

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "absl/container/inlined_vector.h"
#include "models/preprocessing/step.h"

namespace understory {

// The numbers from `low` to `high`, with both ends, and perhaps the missing value. It starts empty.
struct Interval {
  static Interval Of(std::initializer_list<double> values) {
    Interval all;
    for (const double value : values) all.Include(value);
    return all;
  }
  static Interval Anything() { return {-HUGE_VAL, HUGE_VAL, true}; }

  bool has_numbers() const { return low <= high; }
  bool Has(double value) const { return low <= value && value <= high; }
  bool is_single() const { return missing ? !has_numbers() : has_one_number(); }
  // The two zeros differ, since dividing by them does.
  bool has_one_number() const { return BitCast<uint64_t>(low) == BitCast<uint64_t>(high); }
  // One of its values.
  double any() const { return has_numbers() ? low : kMissing; }

  void Include(double value) {
    missing |= std::isnan(value);
    if (value < low || (value == low && std::signbit(value))) low = value;
    if (value > high || (value == high && !std::signbit(value))) high = value;
  }
  void Narrow(double least, double most) {
    low = std::max(low, least);
    high = std::min(high, most);
  }
  Interval operator*(double factor) const {
    return factor == 0 ? Interval{0, 0} : Of({low * factor, high * factor});
  }
  void operator+=(const Interval& other) {
    low += other.low;
    high += other.high;
  }

  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  bool missing = false;
};

using Intervals = absl::InlinedVector<Interval, 4>;

// As Evaluate in step.h, for registers that hold intervals. None of them may be empty.
Interval Enclose(const Step& step, const Operand* operands, Lookups lookups,
                 const Interval* registers);

}  // namespace understory
