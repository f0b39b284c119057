#include "server/what_if/round_numbers.h"

#include <algorithm>
#include <cmath>

namespace understory::what_if {
namespace {

// A step with more digits than this may be a fraction such as 1/3, which no decimal equals.
constexpr double kShortDigits = 1e9;
constexpr int kLargestDenominator = 10'000;

bool IsNearlyWhole(double value) { return std::abs(value - std::round(value)) <= 1e-13 * value; }

}  // namespace

Multiples::Multiples(double step) {
  while (denominator_ < 1e300 && !IsNearlyWhole(step * denominator_)) denominator_ *= 10;
  const bool is_long = denominator_ > 1 && step * denominator_ > kShortDigits;
  for (int denominator = 2; is_long && denominator <= kLargestDenominator; ++denominator) {
    if (!IsNearlyWhole(step * denominator)) continue;
    denominator_ = denominator;
    break;
  }
  numerator_ = std::max(std::round(step * denominator_), 1.0);
}

double Multiples::AtLeast(double value) const {
  // The quotient is rounded, so its floor may be the count that is wanted or either of two below.
  double count = std::floor(value * denominator_ / numerator_);
  for (int tries = 0; tries < 2 && count * numerator_ / denominator_ < value; ++tries) ++count;
  return count * numerator_ / denominator_ + 0.0;
}

double PowerOfTenBelow(double value) { return std::pow(10, std::floor(std::log10(value))); }

double Roundest(double low, double high) {
  if (low <= 0) return high >= 0 ? 0 : -Roundest(-high, -low);
  double step = PowerOfTenBelow(std::min(std::max(low, 1.0), high));
  while (step * Multiples::kMostSteps > low && step > 1e-280) {
    const double value = Multiples(step).AtLeast(low);
    if (value >= low && value <= high) return value;
    step = PowerOfTenBelow(step / 2);
  }
  return low;
}

}  // namespace understory::what_if
