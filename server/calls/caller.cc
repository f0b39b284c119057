#include "server/calls/caller.h"

#include <algorithm>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace understory {
namespace {

constexpr size_t kLongestId = 128;

// Version, trace, parent and flags, in hexadecimal. Later versions may add to it.
bool IsTraceparent(std::string_view text) {
  if (text.size() < 55 || text.size() > kLongestId) return false;
  for (size_t i = 0; i < 55; ++i) {
    if (i == 2 || i == 35 || i == 52 ? text[i] != '-' : !absl::ascii_isxdigit(text[i])) {
      return false;
    }
  }
  return true;
}

}  // namespace

uint64_t RandomBits() {
  thread_local std::mt19937_64 bits = [] {
    std::random_device device;
    std::seed_seq seeds{device(), device(), device(), device()};
    return std::mt19937_64(seeds);
  }();
  return bits();
}

Caller Caller::Of(std::string_view id, std::string_view traceparent, std::string_view key,
                  std::string connection) {
  const bool usable =
      !id.empty() && id.size() <= kLongestId && std::ranges::all_of(id, absl::ascii_isprint);
  Caller caller{usable ? std::string(id) : absl::StrCat(absl::Hex(RandomBits(), absl::kZeroPad16)),
                IsTraceparent(traceparent) ? std::string(traceparent) : "", std::move(connection)};
  caller.key = key.empty() ? absl::StrCat(absl::Hex(RandomBits() >> 8)) : std::string(key);
  return caller;
}

}  // namespace understory
