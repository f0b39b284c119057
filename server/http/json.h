// JSON bodies, and the JSON form of messages.
//
// Protocol Buffers' own reader would round integers above 2^53, refuse Python's NaN, and take
// memory without asking. Its writer would take a sixth of a small call's time. So both are done
// here.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "rapidjson/document.h"
#include "server/calls/call.h"

namespace understory::http {

inline constexpr int kMostJsonDepth = 32;

using Json = rapidjson::Value;

// At least the memory that parsing the text takes, and making a batch of it.
int64_t ParsedBytes(std::string_view text);

// Overwrites the text, which the document then points into. NaN and Infinity are numbers. An
// integer that 64 bits cannot hold becomes text. Empty text is an empty object; all else but an
// object is refused.
absl::Status ParseObject(std::span<char> text, rapidjson::Document& document);

inline std::string_view TextOf(const Json& string) {
  return {string.GetString(), string.GetStringLength()};
}
// Null if the value is no object, or the key is absent or null.
const Json* MemberOf(const Json& object, std::string_view key);
// The digits of an integer that a float64 would round, and otherwise empty.
std::string WideIntegerOf(const Json& value);

// Takes fields by either of their names, and refuses unknown ones but for those in `skipped`.
absl::Status ReadMessage(const Json& json, google::protobuf::Message& message,
                         Call::MayGrow may_grow, std::span<const std::string_view> skipped = {});

enum class Dialect : uint8_t {
  kProtobuf,  // Names in camel case, and 64-bit integers as text.
  kPlain,     // Names as in the proto file, and integers as numbers.
};
std::string WriteMessage(const google::protobuf::Message& message,
                         Dialect dialect = Dialect::kProtobuf);

}  // namespace understory::http
