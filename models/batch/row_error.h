// An error's row, column and kind, as data beside its message, so that nothing need parse English.
// They travel as payloads of an absl::Status, and reach callers as a google.rpc.ErrorInfo.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace understory {

// The first five are numbered as in Problem. proto/understory/v1/errors.proto describes each.
enum class ErrorKind : uint8_t {
  kMissing = 1,
  kUnseen,
  kOutOfRange,
  kInfinite,
  kUnreadable,
  kAbsent,
  kRepeated
};

struct RowError {
  // The kind is empty if the status is not about rows.
  static RowError Of(const absl::Status& status);
  absl::Status AttachTo(absl::Status status) const;

  std::string kind;            // Such as "OUT_OF_RANGE".
  std::optional<int64_t> row;  // Counted from 0.
  std::optional<std::string> column;
};

// Puts `row 17, column "age": ` or `row 17<within>: ` in front of an error, and attaches the same
// as data. `row` counts from 0, and is shown from 1. A kind that the error already has is kept.
absl::Status AtCell(const absl::Status& status, int64_t row, std::string_view column,
                    ErrorKind kind = ErrorKind::kUnreadable);
absl::Status AtRow(const absl::Status& status, int64_t row, ErrorKind kind = ErrorKind::kUnreadable,
                   std::string_view within = "");

// Attaches the data alone, to a message that names its column in its own words.
absl::Status AboutColumn(const absl::Status& status, std::string_view column, ErrorKind kind);

// For an error in rows other than those being scored, whose number would mislead a caller.
absl::Status WithoutRow(absl::Status status);

// A message that is fit for the log. That of AtCell or AtRow may quote a value, so it gives way to
// its place and its kind.
std::string WithoutValues(const absl::Status& status);

// The bytes of a google.rpc.Status, as gRPC carries them; empty if the error is not about rows.
// `message` is the one that the call ends with.
std::string ErrorDetails(const absl::Status& status, std::string_view message);
// Attaches the RowError that such bytes hold, if any.
absl::Status WithErrorDetails(absl::Status status, std::string_view details);

}  // namespace understory
