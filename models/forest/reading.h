// A Reading reproduces how a training library rounds and interprets a feature's value before its
// trees test it. For example, XGBoost rounds to float32 and refuses infinities, and LightGBM keeps
// float64 but takes anything within 1e-35 of zero as zero.
#pragma once

#include <cmath>
#include <cstdint>

#include "models/base/host_device.h"

namespace understory {

// The deepest tree that is allowed. The kernels size their stacks by it.
inline constexpr int kMaxDepth = 256;

struct Reading {
  bool float32 = false;          // Values are rounded to float32.
  bool exact_codes = false;      // Categories are not rounded, being hashes too wide for float32.
  bool truncates_codes = false;  // A category between -1 and 0 is category 0, not invalid.
  bool finite = false;           // An infinite value is an error.
  double zero_band = 0;          // Values this close to zero are zero.
};

UNDERSTORY_HOST_DEVICE double ReadFeature(const Reading& reading, double value) {
  if (reading.float32) value = RoundToFloat32(value);
  return std::fabs(value) <= reading.zero_band ? 0 : value;
}

// Whether the value is, or is read as, an infinity.
UNDERSTORY_HOST_DEVICE bool IsInfinite(const Reading& reading, double value) {
  constexpr double kRoundsUpToInfinity = 0x1.ffffffp127;
  return std::fabs(value) >= (reading.float32 ? kRoundsUpToInfinity : HUGE_VAL);
}

// Returns the category code that a feature's value stands for, or -1, which is in no set.
UNDERSTORY_HOST_DEVICE int64_t ReadCode(const Reading& reading, double value) {
  if (!reading.exact_codes) value = ReadFeature(reading, value);
  const bool valid = (reading.truncates_codes ? value > -1 : value >= 0) && value < 0x1p32;
  return valid ? static_cast<int64_t>(value) : -1;
}

}  // namespace understory
