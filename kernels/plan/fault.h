// Why one row cannot be scored.
#pragma once

#include <cstdint>

#include "models/base/host_device.h"
#include "models/batch/rules.h"

namespace understory {

// A column and its problem in one word. A row with several faults keeps the smallest.
using Fault = uint32_t;
inline constexpr Fault kNoFault = UINT32_MAX;

UNDERSTORY_HOST_DEVICE Fault MakeFault(uint32_t column, Problem problem) {
  return column << 8 | static_cast<uint32_t>(problem);
}
inline uint32_t ColumnOf(Fault fault) { return fault >> 8; }
inline Problem ProblemOf(Fault fault) { return static_cast<Problem>(fault & 0xff); }

}  // namespace understory
