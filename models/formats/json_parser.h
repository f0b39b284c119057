// Parses JSON, with the NaN and Infinity that XGBoost writes, and its binary form, UBJSON.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "models/formats/json.h"

namespace understory {

inline constexpr int kMaxJsonNesting = 512;
inline constexpr int64_t kMaxJsonValues = 1 << 27;  // Not counting those in arrays of numbers.

absl::StatusOr<Json> ParseJson(std::string_view text);
absl::StatusOr<Json> ParseUbjson(std::string_view bytes);

}  // namespace understory
