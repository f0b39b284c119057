// A model's link function, which turns a row's margins into its predictions.
#pragma once

#include <cmath>
#include <cstdint>

#include "models/base/host_device.h"

namespace understory {

// Every link first multiplies the margins by `scale`.
struct Link {
  enum class Kind : uint8_t {
    kIdentity,
    kSigmoid,
    kSoftmax,
    kExp,
    kExpm1,
    kSoftplus,
    kSignedSquare,
    kStep,             // 1 above zero, else 0.
    kSorted,           // Quantiles, put in order where they cross.
    kRising,           // Expectiles: each margin after the first is a softplus gap.
    kMeanAndVariance,  // The second margin is the logarithm of a standard deviation.
  };

  Kind kind = Kind::kIdentity;
  double scale = 1;
};

inline const char* NameOf(Link::Kind kind) {
  constexpr const char* kNames[] = {"identity", "sigmoid",  "softmax",          "exp",
                                    "expm1",    "softplus", "signed square",    "step",
                                    "sorted",   "rising",   "mean and variance"};
  return kNames[static_cast<int>(kind)];
}

// The least gap between two expectiles.
inline constexpr double kExpectileGap = 1e-6;

UNDERSTORY_HOST_DEVICE double Softplus(double x) {
  return std::fmax(x, 0.0) + std::log1p(std::exp(-std::fabs(x)));
}

UNDERSTORY_HOST_DEVICE void Softmax(int count, double* values) {
  double largest = values[0];
  for (int i = 1; i < count; ++i) largest = std::fmax(largest, values[i]);
  double sum = 0;
  for (int i = 0; i < count; ++i) {
    values[i] = std::exp(values[i] - largest);
    sum += values[i];
  }
  for (int i = 0; i < count; ++i) values[i] /= sum;
}

UNDERSTORY_HOST_DEVICE void ApplyLink(Link link, int outputs, const double* margins,
                                      double* predictions) {
  using enum Link::Kind;
  for (int i = 0; i < outputs; ++i) {
    const double x = link.scale * margins[i];
    int at = i;
    double y = x;
    if (link.kind == kSigmoid) y = 1 / (1 + std::exp(-x));
    if (link.kind == kExp) y = std::exp(x);
    if (link.kind == kExpm1) y = std::expm1(x);
    if (link.kind == kSoftplus) y = Softplus(x);
    if (link.kind == kSignedSquare) y = x * std::fabs(x);
    if (link.kind == kStep) y = x > 0 ? 1 : 0;
    if (link.kind == kRising && i > 0) y = predictions[i - 1] + kExpectileGap + Softplus(x);
    if (link.kind == kMeanAndVariance && i > 0) y = std::exp(2 * x);
    for (; link.kind == kSorted && at > 0 && predictions[at - 1] > y; --at) {
      predictions[at] = predictions[at - 1];
    }
    predictions[at] = y;
  }
  if (link.kind == kSoftmax) Softmax(outputs, predictions);
}

}  // namespace understory
