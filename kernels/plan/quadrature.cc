#include "kernels/plan/quadrature.h"

#include <cmath>
#include <numbers>
#include <utility>

namespace understory {
namespace {

// The Legendre polynomial of this degree at x, and its slope there.
std::pair<double, double> Legendre(int degree, double x) {
  double lower = 1;
  double value = x;
  for (int n = 2; n <= degree; ++n) {
    lower = std::exchange(value, ((2 * n - 1) * x * value - (n - 1) * lower) / n);
  }
  return {value, degree * (lower - x * value) / (1 - x * x)};
}

}  // namespace

std::vector<QuadraturePoint> GaussLegendre(int count) {
  std::vector<QuadraturePoint> points;
  for (int i = 0; i < count; ++i) {
    // The guess is good to two digits, and each of Newton's steps doubles that.
    double x = std::cos(std::numbers::pi * (i + 0.75) / (count + 0.5));
    for (int step = 0; step < 6; ++step) {
      const auto [value, slope] = Legendre(count, x);
      x -= value / slope;
    }
    const double slope = Legendre(count, x).second;
    points.push_back({(1 - x) / 2, 1 / ((1 - x * x) * slope * slope)});
  }
  return points;
}

}  // namespace understory
