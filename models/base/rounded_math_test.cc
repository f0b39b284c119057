#include "models/base/rounded_math.h"

#include <cmath>
#include <vector>

#include "models/base/random.h"
#include "models/base/testing.h"

namespace understory::rounded {
namespace {

const std::vector<double> kSpecial = {0,     -0.0,   1,       -1,       2,         -2,      3,
                                      -3,    0.5,    -0.5,    5e-324,   1e-300,    1.7e308, -1e300,
                                      709.7, -745.1, 1 << 30, HUGE_VAL, -HUGE_VAL, kMissing};

// The oracle has 11 more bits. So it settles the nearest float64 unless the result is within about
// a hundredth of a unit of halfway, and there either neighbour passes.
void ExpectNearest(double actual, long double exact, double x) {  // NOLINT(google-runtime-float)
  if (std::isnan(exact)) {
    EXPECT_TRUE(std::isnan(actual)) << x;
    return;
  }
  EXPECT_THAT(actual, ::testing::AnyOf(static_cast<double>(exact * (1 + 0x1p-60L)),
                                       static_cast<double>(exact * (1 - 0x1p-60L))))
      << x;
  EXPECT_EQ(std::signbit(actual), std::signbit(exact)) << x;
}

std::vector<double> Arguments() {
  std::vector<double> all = kSpecial;
  for (int i = 1; i < 3000; ++i) {
    const double digits = static_cast<double>(RandomAt(1, i) >> 11) * 0x1p-52 - 1;
    all.insert(all.end(), {1.0 * i, i / 100.0, i * M_PI_2, digits, 1 + digits / i, 700 * digits,
                           std::ldexp(digits, i % 2000 - 1000)});
  }
  return all;
}

TEST(RoundedMath, EachFunctionGivesTheNearestFloat) {
  for (const double x : Arguments()) {
    ExpectNearest(Log(x), logl(x), x);
    ExpectNearest(Log1p(x), log1pl(x), x);
    ExpectNearest(Log2(x), log2l(x), x);
    ExpectNearest(Log10(x), log10l(x), x);
    ExpectNearest(Exp(x), expl(x), x);
    ExpectNearest(Expm1(x), expm1l(x), x);
    ExpectNearest(Sin(x), sinl(x), x);
    ExpectNearest(Cos(x), cosl(x), x);
    for (const double y : {0.3, -1.5, 3.0}) ExpectNearest(Pow(x, y), powl(x, y), x);
    ExpectNearest(Pow(1.07, x), powl(1.07, x), x);
  }
}

TEST(RoundedMath, SpecialPowersAreThoseOfC) {
  for (const double x : kSpecial) {
    for (const double y : kSpecial) ExpectNearest(Pow(x, y), powl(x, y), y);
  }
}

TEST(RoundedMath, WholeResultsAreWhole) {
  double power = 1;
  for (int i = 0; i <= 22; ++i, power *= 10) {
    EXPECT_EQ(Log10(power), i);
    EXPECT_EQ(Log10(1 / power), -i);
    EXPECT_EQ(Pow(10, i), power);
    EXPECT_EQ(Log2(std::ldexp(1, 40 * i)), 40 * i);
  }
}

}  // namespace
}  // namespace understory::rounded
