// A Fault is the reason why one row cannot be scored, packed into an integer so that a kernel can
// record it.
#pragma once

#include <cmath>
#include <cstdint>

#include "models/base/host_device.h"
#include "models/preprocessing/step.h"

namespace understory {

// Packs a Problem with its subject, the column or derived value that Program::Subject numbers. A
// row with several faults keeps the smallest, so a column's fault hides those derived from it.
using Fault = uint32_t;
inline constexpr Fault kNoFault = UINT32_MAX;

UNDERSTORY_HOST_DEVICE Fault MakeFault(uint32_t subject, Problem problem) {
  return subject << 8 | static_cast<uint32_t>(problem);
}
inline uint32_t SubjectOf(Fault fault) { return fault >> 8; }
inline Problem ProblemOf(Fault fault) { return static_cast<Problem>(fault & 0xff); }

// `value` is the result of a kCheck step.
UNDERSTORY_HOST_DEVICE Fault FaultOfCheck(const Step& step, double value) {
  if (std::isnan(value)) return MakeFault(step.count, Problem::kMissing);
  return std::isinf(value) ? MakeFault(step.count, Problem::kInfinite) : kNoFault;
}

}  // namespace understory
