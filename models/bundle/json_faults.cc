// Says what is wrong with the JSON form of a message, in the words of someone who edits it by hand.
#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "models/base/status.h"
#include "models/base/suggest.h"
#include "models/base/text.h"
#include "models/bundle/versioned_json.h"
#include "rapidjson/document.h"
#include "rapidjson/error/en.h"

namespace understory {
namespace {

namespace pb = google::protobuf;
using JsonValue = rapidjson::Value;

// Messages can nest without end. The parser reports what lies deeper than this.
constexpr size_t kLongestPath = 1000;

std::string_view TextIn(const JsonValue& value) {
  return {value.GetString(), value.GetStringLength()};
}

absl::Status MustBe(std::string_view expected, const JsonValue& value, const std::string& path) {
  const std::string found = value.IsObject()   ? "an object"
                            : value.IsArray()  ? "a list"
                            : value.IsString() ? Quote(TextIn(value))
                            : value.IsNumber() ? FormatNumber(value.GetDouble())
                            : value.IsNull()   ? "null"
                            : value.GetBool()  ? "true"
                                               : "false";
  return Invalid(path.empty() ? "it" : path, " is ", found, ", but must be ", expected);
}

absl::Status CheckJsonObject(const JsonValue& object, const pb::Descriptor& type,
                             const std::string& path);

absl::Status CheckJsonEnum(const JsonValue& value, const pb::EnumDescriptor& type,
                           const std::string& path) {
  std::vector<std::string_view> names;
  for (int i = 1; i < type.value_count(); ++i) names.emplace_back(type.value(i)->name());
  if (value.IsInt()) return absl::OkStatus();
  if (!value.IsString()) return MustBe("a name such as " + Quote(names.front()), value, path);
  if (type.FindValueByName(TextIn(value)) != nullptr) return absl::OkStatus();
  return Invalid("unknown value ", Quote(TextIn(value)), " of ", path, "; ",
                 Suggest(TextIn(value), names));
}

absl::Status CheckJsonValue(const JsonValue& value, const pb::FieldDescriptor& field,
                            const std::string& path) {
  using Field = pb::FieldDescriptor;
  const std::optional<double> number = value.IsNumber()   ? value.GetDouble()
                                       : value.IsString() ? ParseDouble(TextIn(value))
                                                          : std::nullopt;
  const auto expect = [&](bool holds, std::string_view expected) {
    return holds ? absl::OkStatus() : MustBe(expected, value, path);
  };
  const auto whole = [&](double least, double most) {
    return expect(
        number && *number == std::trunc(*number) && *number >= least && *number <= most,
        absl::StrCat("a whole number from ", FormatNumber(least), " to ", FormatNumber(most)));
  };
  switch (field.cpp_type()) {
    case Field::CPPTYPE_MESSAGE:
      if (field.message_type()->file()->package() == "google.protobuf") return absl::OkStatus();
      return CheckJsonObject(value, *field.message_type(), path);
    case Field::CPPTYPE_ENUM:
      return CheckJsonEnum(value, *field.enum_type(), path);
    case Field::CPPTYPE_STRING:
      return expect(value.IsString(), "text in double quotes");
    case Field::CPPTYPE_BOOL:
      return expect(value.IsBool(), "true or false");
    case Field::CPPTYPE_INT32:
      return whole(INT32_MIN, INT32_MAX);
    case Field::CPPTYPE_UINT32:
      return whole(0, UINT32_MAX);
    case Field::CPPTYPE_INT64:
      return whole(-0x1p63, 0x1p63);
    case Field::CPPTYPE_UINT64:
      return whole(0, 0x1p64);
    default:
      return expect(number.has_value(), "a number");
  }
}

absl::Status CheckJsonField(const JsonValue& value, const pb::FieldDescriptor& field,
                            const std::string& path) {
  if (value.IsNull()) return absl::OkStatus();
  if (field.is_map()) {
    if (!value.IsObject()) return MustBe("an object in { }", value, path);
    std::map<std::string_view, int> seen;
    for (const auto& [key, entry] : value.GetObject()) {
      if (seen[TextIn(key)]++ > 0) return Invalid(path, " has ", Quote(TextIn(key)), " twice");
      RETURN_IF_ERROR(CheckJsonValue(entry, *field.message_type()->map_value(),
                                     absl::StrCat(path, "[", Quote(TextIn(key)), "]")));
    }
    return absl::OkStatus();
  }
  if (!field.is_repeated()) return CheckJsonValue(value, field, path);
  if (!value.IsArray()) return MustBe("a list in [ ]", value, path);
  for (rapidjson::SizeType i = 0; i < value.Size(); ++i) {
    RETURN_IF_ERROR(CheckJsonValue(value[i], field, absl::StrCat(path, "[", i, "]")));
  }
  return absl::OkStatus();
}

absl::Status CheckJsonObject(const JsonValue& object, const pb::Descriptor& type,
                             const std::string& path) {
  if (!object.IsObject()) return MustBe("an object in { }", object, path);
  if (path.size() > kLongestPath) return absl::OkStatus();
  std::map<const void*, std::string_view> seen;  // By field, or by the set that only one may be of.
  for (const auto& [name, value] : object.GetObject()) {
    const std::string_view key = TextIn(name);
    const pb::FieldDescriptor* field = type.FindFieldByName(key);
    if (field == nullptr) field = type.FindFieldByCamelcaseName(key);
    if (field == nullptr) {
      std::vector<std::string_view> names(type.field_count());
      for (int i = 0; i < type.field_count(); ++i) names[i] = type.field(i)->name();
      return Invalid("unknown key ", Quote(key), path.empty() ? "" : " in ", path, "; ",
                     Suggest(key, names));
    }
    const void* set = field->real_containing_oneof();
    if (const auto [first, is_new] = seen.emplace(set != nullptr ? set : field, key); !is_new) {
      return Invalid(path.empty() ? "it" : path, " has both ", Quote(first->second), " and ",
                     Quote(key), "; keep one");
    }
    RETURN_IF_ERROR(
        CheckJsonField(value, *field, absl::StrCat(path, path.empty() ? "" : ".", key)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status FindJsonFault(std::string_view json, const pb::Descriptor& type) {
  rapidjson::Document document;
  document.Parse<rapidjson::kParseIterativeFlag | rapidjson::kParseValidateEncodingFlag>(
      json.data(), json.size());
  if (!document.HasParseError()) return CheckJsonObject(document, type, "");
  const std::string_view before = json.substr(0, document.GetErrorOffset());
  const std::string_view rest = json.substr(before.size());
  const std::string_view line = rest.substr(0, rest.find('\n'));
  std::string cause = rapidjson::GetParseError_En(document.GetParseError());
  cause[0] = absl::ascii_tolower(cause[0]);
  cause.pop_back();  // Its full stop.
  return Invalid("line ", std::ranges::count(before, '\n') + 1, " is not valid JSON",
                 rest.empty() ? ", where the file ends" : ", at " + Quote(line), ": ", cause);
}

}  // namespace understory
