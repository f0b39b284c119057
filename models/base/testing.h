// Status helpers for tests.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "models/base/random.h"

namespace understory {

// Returns the value, or fails the test by throwing the error.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

// Prefixes, and copies in which one byte is a random one or is taken from elsewhere in the input.
inline std::vector<std::string> DamagedCopies(std::string_view valid) {
  const size_t size = valid.size();
  std::vector<std::string> copies;
  for (size_t end = 0; end < size; end += 1 + size / 40) copies.emplace_back(valid.substr(0, end));
  for (uint64_t i = 0; i < 200; ++i) {
    const uint64_t bits = RandomAt(/*seed=*/1, i);
    const char byte = i % 2 == 0 ? static_cast<char>(bits >> 32) : valid[(bits >> 32) % size];
    if (byte != valid[bits % size]) copies.emplace_back(valid)[bits % size] = byte;
  }
  return copies;
}

// Returns "CODE: message", or "OK".
inline std::string Outcome(const absl::Status& status) {
  return status.ToString(absl::StatusToStringMode::kWithNoExtraData);
}

template <typename T>
std::string Outcome(const absl::StatusOr<T>& result) {
  return Outcome(result.status());
}

}  // namespace understory

// Expects an error whose "CODE: message" contains `text`.
#define EXPECT_REFUSED(result, text) \
  EXPECT_THAT(::understory::Outcome(result), ::testing::HasSubstr(text))
