// Status helpers for tests.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace understory {

// The value, or a failed test that shows the error.
template <typename T>
T Must(absl::StatusOr<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().ToString());
  return *std::move(result);
}

inline void Must(const absl::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

// "CODE: message", or "OK".
inline std::string Outcome(const absl::Status& status) { return status.ToString(); }

template <typename T>
std::string Outcome(const absl::StatusOr<T>& result) {
  return Outcome(result.status());
}

}  // namespace understory

// Expects an error whose "CODE: message" contains `text`.
#define EXPECT_REFUSED(result, text) \
  EXPECT_THAT(::understory::Outcome(result), ::testing::HasSubstr(text))
