// Parses one of Understory's own JSON files, which carry a format_version, into its message.
#pragma once

#include <string_view>

#include "absl/strings/strip.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/util/json_util.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/preprocessing/fitted.h"

namespace understory {

// Fails if `json` is not JSON, or has a key or a value that `type` does not take. The error says
// where that is, and what was probably meant. Rarer faults are left for the parser to report.
absl::Status FindJsonFault(std::string_view json, const google::protobuf::Descriptor& type);

// A file from a newer release is reported as too new, and not as having unknown keys.
template <typename Message>
absl::StatusOr<Message> ParseVersioned(std::string_view json, uint32_t newest = kFormatVersion) {
  json = absl::StripPrefix(json, "\xef\xbb\xbf");
  Message message;
  const auto parse = [&](bool lenient) {
    message.Clear();
    const absl::Status status = google::protobuf::util::JsonStringToMessage(
        json, &message, {.ignore_unknown_fields = lenient});
    return status.ok() ? status : Invalid(Printable(status.message()));
  };
  absl::Status strict = parse(false);
  if (!strict.ok()) parse(true).IgnoreError();
  if (message.format_version() <= newest && !strict.ok()) {
    RETURN_IF_ERROR(FindJsonFault(json, *Message::descriptor()));
    return strict;
  }
  RETURN_IF_ERROR(CheckFormatVersion(message.format_version(), newest));
  return message;
}

}  // namespace understory
