// How a long preparation is stopped, and how its memory is counted before it is allocated.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace understory {

// The work calls it at short intervals, with the bytes that it may hold until the next. If that
// returns false the work stops, and its result must be discarded. It may run other work first.
using Checkpoint = absl::FunctionRef<bool(int64_t bytes)>;

inline bool NeverStop(int64_t /*bytes*/) { return true; }

}  // namespace understory
