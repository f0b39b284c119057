// The error for a call that the server has no room for now, but may have soon.
#pragma once

#include <optional>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/time/time.h"
#include "models/base/budget.h"

namespace understory {

inline constexpr std::string_view kRetryPayload = "understory/retry-ms";

// UNAVAILABLE, with how long it should take for room to be made.
inline absl::Status Overloaded(absl::Duration delay) {
  absl::Status status =
      absl::UnavailableError("the server is overloaded; try again shortly, or on another");
  status.SetPayload(kRetryPayload, absl::Cord(absl::StrCat(absl::ToInt64Milliseconds(delay))));
  return status;
}

// Unset unless the status came from Overloaded.
inline std::optional<absl::Duration> RetryDelay(const absl::Status& status) {
  const std::optional<absl::Cord> text = status.GetPayload(kRetryPayload);
  int64_t milliseconds = 0;
  if (!text || !absl::SimpleAtoi(std::string(*text), &milliseconds)) return std::nullopt;
  return absl::Milliseconds(milliseconds);
}

// Resizes memory that is held for a call. The error is RESOURCE_EXHAUSTED only if it can never fit.
inline absl::Status Claim(Reservation& memory, int64_t bytes) {
  const absl::Status status = memory.Resize(bytes);
  return status.ok() || bytes > memory.limit() ? status : Overloaded(absl::Seconds(1));
}

}  // namespace understory
