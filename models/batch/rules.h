// The problems that a cell can have, and a column's rules: whether to allow, flag or reject each.
#pragma once

#include <cmath>
#include <cstdint>

#include "models/base/host_device.h"

namespace understory {

// In the order of understory.v1.RowProblem.Kind.
enum class Problem : uint8_t { kNone, kMissing, kUnseen, kOutOfRange, kInfinite, kUnreadable };

enum class Policy : uint8_t { kAllow, kFlag, kReject };

struct Rules {
  UNDERSTORY_HOST_DEVICE Policy For(Problem problem) const {
    if (problem == Problem::kMissing) return missing;
    if (problem == Problem::kUnseen) return unseen;
    return problem == Problem::kOutOfRange ? out_of_range : Policy::kAllow;
  }
  UNDERSTORY_HOST_DEVICE bool Uses(Policy policy) const {
    return missing == policy || unseen == policy || out_of_range == policy;
  }
  UNDERSTORY_HOST_DEVICE bool any() const { return Uses(Policy::kFlag) || Uses(Policy::kReject); }

  Policy missing = Policy::kAllow;
  Policy unseen = Policy::kAllow;
  Policy out_of_range = Policy::kAllow;
  double low = -HUGE_VAL;  // Both ends are in range.
  double high = HUGE_VAL;
};

}  // namespace understory
