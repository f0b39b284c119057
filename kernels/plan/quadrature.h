// Gauss-Legendre quadrature on [0, 1].
#pragma once

#include <vector>

namespace understory {

struct QuadraturePoint {
  double t = 0;
  double weight = 0;
};

// The rule of `count` points, which integrates polynomials of degree below 2 * count exactly.
std::vector<QuadraturePoint> GaussLegendre(int count);

}  // namespace understory
