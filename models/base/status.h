// Making and passing on absl::Status.
#pragma once

#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define RETURN_IF_ERROR(...)                                                    \
  do {                                                                          \
    if (absl::Status returned = (__VA_ARGS__); !returned.ok()) return returned; \
  } while (false)

#define UNDERSTORY_JOIN_TOKENS(a, b) a##b
#define UNDERSTORY_JOIN(a, b) UNDERSTORY_JOIN_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define UNDERSTORY_ASSIGN_OR_RETURN(result, target, ...) \
  auto result = (__VA_ARGS__);                           \
  if (!result.ok()) return std::move(result).status();   \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, ...) \
  UNDERSTORY_ASSIGN_OR_RETURN(UNDERSTORY_JOIN(result_, __LINE__), target, __VA_ARGS__)

namespace understory {

// INVALID_ARGUMENT, with the pieces joined as by absl::StrCat.
template <typename... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// What `make` returns, or RESOURCE_EXHAUSTED if it runs out of memory.
template <typename Make>
auto UnlessOutOfMemory(const Make& make) -> decltype(make()) {
  try {
    return make();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("there is not enough memory");
  }
}

// The payload in which an error about a row keeps its message's places alone. See row_error.h.
inline constexpr std::string_view kPlacePayload = "understory/place";

inline absl::Status WithPrefix(const absl::Status& status, const std::string& prefix) {
  absl::Status longer(status.code(), absl::StrCat(prefix, status.message()));
  status.ForEachPayload([&](std::string_view key, absl::Cord value) {
    if (key == kPlacePayload) value.Prepend(prefix);
    longer.SetPayload(key, std::move(value));
  });
  return longer;
}

// Puts "place: " in front of an error's message, and keeps its payloads. OK passes through.
template <typename... Pieces>
absl::Status At(const absl::Status& status, const Pieces&... place) {
  return status.ok() ? status : WithPrefix(status, absl::StrCat(place..., ": "));
}

template <typename T, typename... Pieces>
absl::StatusOr<T> At(absl::StatusOr<T> result, const Pieces&... place) {
  if (result.ok()) return result;
  return At(result.status(), place...);
}

}  // namespace understory
