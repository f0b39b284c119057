// The units of interventional contributions: they can add up to a margin, a prediction or a loss.
#pragma once

#include <cmath>
#include <cstdint>

#include "models/base/host_device.h"
#include "models/forest/link.h"

namespace understory {

enum class Unit : uint8_t { kMargin, kPrediction, kLogLoss, kSquaredError };

UNDERSTORY_HOST_DEVICE bool NeedsTargets(Unit unit) { return unit >= Unit::kLogLoss; }

// Converts a margin to the unit, given the label `target`. The link must treat each output alone.
UNDERSTORY_HOST_DEVICE double InUnit(Unit unit, Link link, double margin, double target) {
  if (unit == Unit::kMargin) return margin;
  if (unit == Unit::kLogLoss) return Softplus(link.scale * margin) - target * link.scale * margin;
  double prediction = 0;
  ApplyLink(link, 1, &margin, &prediction);
  return unit == Unit::kPrediction ? prediction : (prediction - target) * (prediction - target);
}

// Returns the factor that converts contributions to the gap between two margins into the unit: the
// slope of InUnit between the margins, or its derivative where they are nearly equal.
UNDERSTORY_HOST_DEVICE double Rescale(Unit unit, Link link, double from, double to, double target) {
  if (unit == Unit::kMargin) return 1;
  const double least = 1e-7 * (1 + std::fabs(from));
  if (std::fabs(to - from) < least) {
    from = (from + to - least) / 2;
    to = from + least;
  }
  return (InUnit(unit, link, to, target) - InUnit(unit, link, from, target)) / (to - from);
}

}  // namespace understory
