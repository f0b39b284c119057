// Runs long work on the compute threads in short turns, between those of other jobs.
#pragma once

#include <atomic>

#include "absl/functional/any_invocable.h"
#include "server/devices/devices.h"

namespace understory::what_if {

using OnEnd = absl::AnyInvocable<void(absl::Status) &&>;

// Calls `step`, which should be brief, until it returns false or fails, or `cancelled` is set. Then
// it calls `on_end`. The calls may be on different threads, but never overlap.
void TakeTurns(Devices& devices, const std::atomic<bool>* cancelled,
               absl::AnyInvocable<absl::StatusOr<bool>()> step, OnEnd on_end);

}  // namespace understory::what_if
