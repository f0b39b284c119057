// Chooses round numbers, so that an answer says "raise it to 30" and not "to 29.9999991".
#pragma once

namespace understory::what_if {

// The multiples of a step, each as the float64 nearest to its exact value. The step is taken as a
// decimal or a simple fraction, so three steps of 0.1 are 0.3, and three of 1/3 are 1.
class Multiples {
 public:
  // Multiples beyond this many steps from zero cannot be told apart.
  static constexpr double kMostSteps = 1e14;

  explicit Multiples(double step);

  // `value` must be within kMostSteps of zero.
  double AtLeast(double value) const;
  double AtMost(double value) const { return 0 - AtLeast(-value); }

 private:
  // The step, as a ratio of whole numbers.
  double numerator_ = 1;
  double denominator_ = 1;
};

// The greatest power of ten that is at most `value`.
double PowerOfTenBelow(double value);

// The number with the fewest digits from `low` to `high`. Of several, it is the nearest to zero.
double Roundest(double low, double high);

}  // namespace understory::what_if
