// Numbers that a person could be told.
#pragma once

namespace understory::what_if {

// The multiples of a decimal step, each as the float64 that its digits would be read as.
class Multiples {
 public:
  // Multiples beyond this many steps from zero cannot be told apart.
  static constexpr double kMostSteps = 1e14;

  explicit Multiples(double step);

  // `value` must be within kMostSteps of zero.
  double AtLeast(double value) const;
  double AtMost(double value) const { return 0 - AtLeast(-value); }

 private:
  double digits_;  // The step is digits_ / power_.
  double power_ = 1;
};

// The greatest power of ten that is at most `value`.
double PowerOfTenBelow(double value);

// The number with the fewest digits from `low` to `high`. Of several, it is the nearest to zero.
double Roundest(double low, double high);

}  // namespace understory::what_if
