#include "server/what_if/turns.h"

#include <chrono>

#include "models/base/status.h"

namespace understory::what_if {

void TakeTurns(Devices& devices, const std::atomic<bool>* cancelled,
               absl::AnyInvocable<absl::StatusOr<bool>()> step, OnEnd on_end) {
  static constexpr std::chrono::microseconds kTurn(500);
  devices.Post([&devices, cancelled, step = std::move(step), on_end = std::move(on_end)]() mutable {
    const auto end = std::chrono::steady_clock::now() + kTurn;
    absl::StatusOr<bool> more = true;
    if (*cancelled) more = absl::CancelledError("the call was cancelled");
    for (bool in_time = true; in_time && more.value_or(false);) {
      more = UnlessOutOfMemory([&] { return step(); });
      in_time = std::chrono::steady_clock::now() < end;
    }
    if (more.value_or(false)) {
      return TakeTurns(devices, cancelled, std::move(step), std::move(on_end));
    }
    step = nullptr;
    std::move(on_end)(more.status());
  });
}

}  // namespace understory::what_if
