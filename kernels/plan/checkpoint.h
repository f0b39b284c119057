// A callback through which a long preparation, such as that of a background, reserves memory before
// it allocates any, and can be cancelled.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace understory {

// The work calls it at short intervals, with the most bytes that it will hold before the next call.
// If it returns false the work stops, and its result must be discarded. The callback may run other
// work on the same thread before it returns.
using Checkpoint = absl::FunctionRef<bool(int64_t bytes)>;

inline bool NeverStop(int64_t /*bytes*/) { return true; }

}  // namespace understory
