// Logarithms, exponentials, powers and sines that give the same bits on every CPU and GPU.
//
// C libraries and CUDA disagree in the last bit of these, which can move a value across a split. So
// they are built here from additions, multiplications, divisions and fused multiply-adds alone,
// whose results IEEE 754 fixes. They work in about 70 bits, so the result is the nearest float64 to
// the true one for all but about one argument in 100,000. Special values are as in C.
#pragma once

#include <cmath>
#include <cstdint>

#include "models/base/host_device.h"

namespace understory::rounded {
namespace wide {

// The number high + low, where `high` is that sum rounded.
struct Real {
  double high = 0;
  double low = 0;
};

UNDERSTORY_HOST_DEVICE Real Ln2() { return {0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56}; }

// `high` must be zero, or at least as large as `low`.
UNDERSTORY_HOST_DEVICE Real Join(double high, double low) {
  const double sum = high + low;
  return {sum, low - (sum - high)};
}

UNDERSTORY_HOST_DEVICE Real operator+(Real a, Real b) {
  const double sum = a.high + b.high;
  const double from_b = sum - a.high;
  return Join(sum, (a.high - (sum - from_b)) + (b.high - from_b) + (a.low + b.low));
}

UNDERSTORY_HOST_DEVICE Real operator*(Real a, Real b) {
  const double product = a.high * b.high;
  return Join(product, std::fma(a.high, b.high, -product) + (a.high * b.low + a.low * b.high));
}

UNDERSTORY_HOST_DEVICE Real operator/(Real a, Real b) {
  const double inverse = 1 / b.high;
  const double quotient = a.high * inverse;
  return Join(quotient, (std::fma(-quotient, b.high, a.high) + a.low - quotient * b.low) * inverse);
}

// 1 + x ratio(1) (1 + x ratio(2) (1 + ...)), where ratio(n) is a pair: numerator and denominator.
// Only the first kWideTerms are large enough to need more than float64.
template <int kTerms, int kWideTerms, typename Ratio>
UNDERSTORY_HOST_DEVICE Real Series(Real x, const Ratio& ratio) {
  double tail = 1;
  for (int n = kTerms; n > kWideTerms; --n) {
    tail = 1 + tail * (x.high * (ratio(n).over / ratio(n).under));
  }
  Real sum{tail};
  for (int n = kWideTerms; n > 0; --n) {
    sum = Real{1} + sum * (x * (Real{ratio(n).over} / Real{ratio(n).under}));
  }
  return sum;
}

struct Fraction {
  double over;
  double under;
};

// For a positive, finite x = m 2^e: e log 2 + 2 atanh((m - 1) / (m + 1)). It has no branches and
// calls nothing, so that a loop of them can be vectorised.
UNDERSTORY_HOST_DEVICE Real Log(Real x) {
  const bool is_tiny = x.high < 0x1p-1000;
  const auto bits = BitCast<uint64_t>(is_tiny ? x.high * 0x1p100 : x.high);
  const int32_t twos = static_cast<int32_t>((bits - BitCast<uint64_t>(0.7071)) >> 32) >> 20;
  const auto high = BitCast<double>(bits - (static_cast<uint64_t>(twos) << 52));
  const Real m{high, is_tiny ? 0 : x.low * (high / x.high)};
  const Real s = (m + Real{-1}) / (m + Real{1});
  const Real series = Series<14, 3>(s * s, [](double n) { return Fraction{2 * n - 1, 2 * n + 1}; });
  return Real{twos - (is_tiny ? 100.0 : 0)} * Ln2() + Real{2 * s.high, 2 * s.low} * series;
}

// exp(x) is (1 + result) 2^exponent. The result is small where x is. |x| must be below 2,000.
UNDERSTORY_HOST_DEVICE Real ExpPart(Real x, int& exponent) {
  const double twos = std::rint(x.high / Ln2().high);
  exponent = static_cast<int>(twos);
  const Real r = x + Real{-twos} * Ln2();
  return r * Series<17, 4>(r, [](double n) { return Fraction{1, n + 1}; });
}

UNDERSTORY_HOST_DEVICE double Exp(Real x) {
  if (!(std::fabs(x.high) < 800)) return x.high < 0 ? 0 : x.high * HUGE_VAL;
  int exponent = 0;
  const Real value = Real{1} + ExpPart(x, exponent);
  // A subnormal result has fewer bits. Adding the least normal number rounds it to those, once.
  const double normal = exponent > -1022 ? 0 : std::ldexp(1.0, -1022 - exponent);
  return std::ldexp(value.high < normal ? (Real{normal} + value).high - normal : value.high,
                    exponent);
}

// For a finite x above 1/2, returns r within pi/4 of zero, where x is r + quarters pi/2. As Payne
// and Hanek do, it multiplies by only those bits of 2/pi that matter modulo 4.
UNDERSTORY_HOST_DEVICE Real Reduce(double x, uint32_t& quarters) {
  static constexpr uint32_t kTwoOverPi[] = {
      0,          0,          0xa2f9836e, 0x4e441529, 0xfc2757d1, 0xf534ddc0, 0xdb629599,
      0x3c439041, 0xfe5163ab, 0xdebbc561, 0xb7246e3a, 0x424dd2e0, 0x06492eea, 0x09d1921c,
      0xfe1deb1c, 0xb129a73e, 0xe88235f5, 0x2ebb4484, 0xe99c7026, 0xb45f7e41, 0x3991d639,
      0x835339f4, 0x9c845f8b, 0xbdf9283b, 0x1ff897ff, 0xde05980f, 0xef2f118b, 0x5a0a6d1f,
      0x6d367ecf, 0x27cb09b7, 0x4f463f66, 0x9e5fea2d, 0x7527bac7, 0xebe5f17b, 0x3d0739f7,
      0x8a5292ea, 0x6bfb5fb1, 0x1f8d5d08, 0x56033046};  // After 64 zeros.
  constexpr int kLimbs = 6;
  int exponent = 0;
  const auto digits = static_cast<uint64_t>(std::frexp(x, &exponent) * 0x1p53);
  const int first_bit = exponent - 53 + 62;
  uint32_t limbs[kLimbs];  // The product's, from the highest, with 2 bits before the point.
  uint64_t carry = 0;
  for (int i = kLimbs - 1; i >= 0; --i) {
    const uint32_t* words = kTwoOverPi + first_bit / 32 + i;
    const uint64_t limb = (uint64_t{words[0]} << 32 | words[1]) << first_bit % 32 >> 32;
    const uint64_t low = limb * (digits & UINT32_MAX) + (carry & UINT32_MAX);
    limbs[i] = static_cast<uint32_t>(low);
    carry = (low >> 32) + (carry >> 32) + limb * (digits >> 32);
  }
  const uint32_t flip =
      (limbs[0] >> 29 & 1) != 0 ? UINT32_MAX : 0;  // If the next quarter is nearer.
  quarters = (limbs[0] >> 30) - flip;
  Real rest;
  for (int i = kLimbs - 1; i >= 0; --i) {
    const uint32_t limb = (limbs[i] ^ flip) & (i == 0 ? UINT32_MAX >> 2 : UINT32_MAX);
    rest = Real{1.0 * limb} + Real{rest.high * 0x1p-32, rest.low * 0x1p-32};
  }
  return rest * Real{flip != 0 ? -0x1p-30 : 0x1p-30} *
         Real{0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54};
}

// sin(|x| + more_quarters pi/2)
UNDERSTORY_HOST_DEVICE double Sine(double x, uint32_t more_quarters) {
  if (!std::isfinite(x)) return kMissing;
  uint32_t quarters = 0;
  const Real r = std::fabs(x) < 0.75 ? Real{std::fabs(x)} : Reduce(std::fabs(x), quarters);
  quarters += more_quarters;
  const Real result =
      quarters % 2 == 0
          ? r * Series<11, 4>(r * r, [](double n) { return Fraction{-1, 2 * n * (2 * n + 1)}; })
          : Series<11, 4>(r * r, [](double n) { return Fraction{-1, 2 * n * (2 * n - 1)}; });
  return quarters % 4 < 2 ? result.high : -result.high;
}

// `scale` times the logarithm.
UNDERSTORY_HOST_DEVICE double ScaledLog(Real x, Real scale) {
  const double positive = x.high < HUGE_VAL ? (Log(x) * scale).high : x.high;
  return x.high > 0 ? positive : x.high == 0 ? -HUGE_VAL : kMissing;
}

}  // namespace wide

UNDERSTORY_HOST_DEVICE double Log(double x) { return wide::ScaledLog({x}, {1}); }
UNDERSTORY_HOST_DEVICE double Log2(double x) {
  return wide::ScaledLog({x}, {0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56});
}
UNDERSTORY_HOST_DEVICE double Log10(double x) {
  return wide::ScaledLog({x}, {0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57});
}

UNDERSTORY_HOST_DEVICE double Log1p(double x) {
  const double usual = wide::ScaledLog({1 + x, (wide::Real{1} + wide::Real{x}).low}, {1});
  return std::copysign(std::fabs(x) < 0x1p-54 ? x : usual, x);
}

UNDERSTORY_HOST_DEVICE double Exp(double x) { return wide::Exp({x}); }

UNDERSTORY_HOST_DEVICE double Expm1(double x) {
  if (x == 0 || !(std::fabs(x) < 100)) return x == 0 ? x : Exp(x) - 1;
  int exponent = 0;
  const wide::Real part = wide::ExpPart({x}, exponent);
  const wide::Real power{std::ldexp(1.0, exponent)};
  return (part * power + (power + wide::Real{-1})).high;
}

UNDERSTORY_HOST_DEVICE double Pow(double x, double y) {
  if (y == 0 || x == 1 || (x == -1 && std::isinf(y))) return 1;
  if (y == 2) return x * x;  // A square can lie exactly halfway between two floats.
  const double size = std::fabs(x);
  const bool is_regular = size > 0 && size < HUGE_VAL;
  if (std::isnan(x) || std::isnan(y) || (is_regular && x < 0 && y != std::trunc(y))) {
    return kMissing;
  }
  const double sign = std::signbit(x) && y == std::trunc(y) && y / 2 != std::trunc(y / 2) ? -1 : 1;
  if (size == 1) return sign;
  if (!is_regular || std::fabs(y) > 0x1p70) {
    return (size > 1) == (y > 0) ? sign * HUGE_VAL : sign * 0;
  }
  return sign * wide::Exp(wide::Log({size}) * wide::Real{y});
}

UNDERSTORY_HOST_DEVICE double Sin(double x) {
  return std::signbit(x) ? -wide::Sine(x, 0) : wide::Sine(x, 0);
}
UNDERSTORY_HOST_DEVICE double Cos(double x) { return wide::Sine(x, 1); }

}  // namespace understory::rounded
