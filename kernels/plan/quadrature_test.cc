#include "kernels/plan/quadrature.h"

#include <cmath>

#include "models/base/testing.h"

namespace understory {
namespace {

TEST(GaussLegendre, IsExactUpToItsDegree) {
  for (int count = 1; count <= 128; ++count) {
    const std::vector<QuadraturePoint> rule = GaussLegendre(count);
    for (const int degree : {0, count, 2 * count - 1}) {
      double integral = 0;
      for (const QuadraturePoint& point : rule) {
        integral += point.weight * std::pow(point.t, degree);
      }
      EXPECT_NEAR(integral, 1.0 / (degree + 1), 1e-13) << count << " points, degree " << degree;
    }
  }
}

}  // namespace
}  // namespace understory
