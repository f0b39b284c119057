#include "server/what_if/round_numbers.h"

#include <algorithm>
#include <cmath>

namespace understory::what_if {

Multiples::Multiples(double step) : digits_(step) {
  while (power_ < 1e300 &&
         std::abs(step * power_ - std::round(step * power_)) > 1e-13 * step * power_) {
    power_ *= 10;
  }
  digits_ = std::max(std::round(step * power_), 1.0);
}

double Multiples::AtLeast(double value) const {
  // The quotient is rounded, so its floor may be the count that is wanted or either of two below.
  double count = std::floor(value * power_ / digits_);
  for (int tries = 0; tries < 2 && count * digits_ / power_ < value; ++tries) ++count;
  return count * digits_ / power_ + 0.0;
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
