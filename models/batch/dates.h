// Parses the dates and times that callers send as text.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"

namespace understory {

// A number of seconds this large is after the year 5000, and is much more likely milliseconds.
inline constexpr double kLatestDate = 1e11;

// Returns seconds since 1970 in UTC. The text is ISO 8601, or that number itself if its magnitude
// is at least 1e8. Other forms are ambiguous, and are refused.
absl::StatusOr<double> ParseDate(std::string_view text);

}  // namespace understory
