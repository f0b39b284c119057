// Why one row cannot be scored.
#pragma once

#include <cstdint>

#include "models/base/host_device.h"

namespace understory {

enum class FaultKind : uint8_t { kMissing, kInfinite };

// A column and a kind in one word. A row with several faults keeps the smallest.
using Fault = uint32_t;
inline constexpr Fault kNoFault = UINT32_MAX;

UNDERSTORY_HOST_DEVICE Fault MakeFault(uint32_t column, FaultKind kind) {
  return column << 8 | static_cast<uint32_t>(kind);
}
inline uint32_t ColumnOf(Fault fault) { return fault >> 8; }
inline FaultKind KindOf(Fault fault) { return static_cast<FaultKind>(fault & 0xff); }

}  // namespace understory
