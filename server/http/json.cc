#include "server/http/json.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "google/protobuf/struct.pb.h"
#include "inference/service.pb.h"
#include "models/base/status.h"
#include "models/base/suggest.h"
#include "models/base/text.h"
#include "rapidjson/error/en.h"
#include "rapidjson/memorystream.h"

namespace understory::http {

// Reads text in place, without needing a zero after it.
struct InPlace : rapidjson::InsituStringStream {
  explicit InPlace(std::span<char> text)
      : GenericInsituStringStream(text.data()), end(text.data() + text.size()) {}
  char Peek() const { return src_ < end ? *src_ : '\0'; }
  char Take() { return src_ < end ? *src_++ : '\0'; }

  const char* end;
};

}  // namespace understory::http

// The reader finds a number's start from its own copy of the stream.
template <>
struct rapidjson::StreamTraits<understory::http::InPlace> : StreamTraits<InsituStringStream> {};

namespace understory::http {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;

// A value is 16 bytes in the document, up to 24 on the parser's stack, and 16 on its way to a
// batch.
constexpr int64_t kValueBytes = 56;

// Passes the reader's events on to a document, and stops at the first fault.
struct Checker : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Checker> {
  bool Null() { return document.Null(); }
  bool Bool(bool value) { return document.Bool(value); }
  bool String(const char* text, size_t size, bool /*copy*/) {
    if (!IsUtf8({text, size})) fault = "its text is not UTF-8";
    return fault.empty() && document.String(text, size, false);
  }
  bool RawNumber(const char* start, size_t size, bool /*copy*/) {
    const std::string_view text(start, size);
    if (text.find_first_not_of("-0123456789") != text.npos) {
      const std::optional<double> real = ParseDouble(text);
      if (!real) fault = absl::StrCat(Quote(text), " is not a number");
      return real && document.Double(*real);
    }
    if (int64_t whole = 0; absl::SimpleAtoi(text, &whole)) return document.Int64(whole);
    if (uint64_t whole = 0; absl::SimpleAtoi(text, &whole)) return document.Uint64(whole);
    return document.String(start, size, true);
  }
  bool Deepen(int by) {
    depth += by;
    if (depth > kMostJsonDepth) {
      fault = absl::StrCat("it is nested more than ", kMostJsonDepth, " deep");
    }
    return fault.empty();
  }
  bool StartObject() { return Deepen(1) && document.StartObject(); }
  bool EndObject(size_t count) { return Deepen(-1) && document.EndObject(count); }
  bool StartArray() { return Deepen(1) && document.StartArray(); }
  bool EndArray(size_t count) { return Deepen(-1) && document.EndArray(count); }

  rapidjson::Document& document;
  int depth = 0;
  std::string fault;
};

absl::Status NoSuchField(const pb::Descriptor& type, std::string_view key) {
  std::vector<std::string_view> names;
  std::string remedy;
  for (int i = 0; i < type.field_count(); ++i) {
    const Field& field = *type.field(i);
    names.emplace_back(field.json_name());
    const pb::Descriptor* inner = field.is_repeated() ? nullptr : field.message_type();
    if (remedy.empty() && inner != nullptr && field.name() != "batch" &&
        (inner->FindFieldByName(key) != nullptr ||
         inner->FindFieldByCamelcaseName(key) != nullptr)) {
      remedy = absl::StrCat("it belongs in ", Quote(field.json_name()));
    }
  }
  const bool takes_rows = type.FindFieldByName("records") != nullptr;
  if (remedy.empty()) {
    remedy = Suggest(key, names, takes_rows ? R"(rows go in a list, as {"records": [{...}]})" : "");
  }
  return Invalid(type.name(), " has no field ", Quote(key), "; ", remedy);
}

class MessageReader {
 public:
  MessageReader(Call::MayGrow may_grow, std::span<const std::string_view> skipped)
      : may_grow_(may_grow), skipped_(skipped) {}

  absl::Status Read(const Json& json, pb::Message& message) {
    if (auto* value = dynamic_cast<pb::Value*>(&message)) return ReadCell(json, *value);
    if (auto* parameter = dynamic_cast<inference::InferParameter*>(&message)) {
      return ReadParameter(json, *parameter);
    }
    if (dynamic_cast<inference::Nothing*>(&message) != nullptr) return absl::OkStatus();
    if (!json.IsObject()) return Invalid("it must be an object");
    if (auto* record = dynamic_cast<pb::Struct*>(&message)) return ReadRecord(json, *record);
    const pb::Descriptor& type = *message.GetDescriptor();
    std::vector<bool> seen(type.field_count());
    for (const auto& [key, value] : json.GetObject()) {
      const Field* field = type.FindFieldByName(TextOf(key));
      if (field == nullptr) field = type.FindFieldByCamelcaseName(TextOf(key));
      if (field == nullptr && std::ranges::count(skipped_, TextOf(key)) > 0) continue;
      if (field == nullptr) return NoSuchField(type, TextOf(key));
      if (value.IsNull()) continue;
      const pb::OneofDescriptor* choice = field->real_containing_oneof();
      if (seen[field->index()] ||
          (choice != nullptr && message.GetReflection()->HasOneof(message, choice))) {
        return Invalid(choice != nullptr ? choice->name() : field->name(), " is given twice");
      }
      seen[field->index()] = true;
      RETURN_IF_ERROR(At(ReadField(value, *field, message), field->name()));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Grow() {
    return ++values_ % 256 != 0 || may_grow_() ? absl::OkStatus()
                                               : absl::ResourceExhaustedError("it is too large");
  }

  // No cell is a list or an object, so their contents are not kept.
  static absl::Status ReadCell(const Json& json, pb::Value& value) {
    if (std::string digits = WideIntegerOf(json); !digits.empty()) {
      value.set_string_value(std::move(digits));
    } else if (json.IsString()) {
      value.set_string_value(TextOf(json));
    } else if (json.IsBool()) {
      value.set_bool_value(json.GetBool());
    } else if (json.IsNumber() && !std::isnan(json.GetDouble())) {
      // JSON could not give an infinite number back among a reason's values.
      std::isinf(json.GetDouble()) ? value.set_string_value(FormatNumber(json.GetDouble()))
                                   : value.set_number_value(json.GetDouble());
    } else if (json.IsArray() || json.IsObject()) {
      value.mutable_list_value();
    } else {
      value.set_null_value(pb::NULL_VALUE);
    }
    return absl::OkStatus();
  }

  absl::Status ReadRecord(const Json& json, pb::Struct& record) {
    for (const auto& [key, value] : json.GetObject()) {
      const auto [entry, is_new] = record.mutable_fields()->try_emplace(TextOf(key));
      if (!is_new) return Invalid("the key ", Quote(TextOf(key)), " appears twice in one record");
      RETURN_IF_ERROR(ReadCell(value, entry->second));
      RETURN_IF_ERROR(Grow());
    }
    return absl::OkStatus();
  }

  static absl::Status ReadParameter(const Json& json, inference::InferParameter& parameter) {
    if (json.IsBool()) parameter.set_bool_param(json.GetBool());
    if (json.IsInt64()) parameter.set_int64_param(json.GetInt64());
    if (json.IsString()) parameter.set_string_param(TextOf(json));
    return absl::OkStatus();
  }

  absl::Status ReadField(const Json& json, const Field& field, pb::Message& message) {
    if (!field.is_repeated()) return ReadOne(json, field, message);
    if (!(field.is_map() ? json.IsObject() : json.IsArray())) {
      return Invalid("it must be ", field.is_map() ? "an object" : "a list");
    }
    if (field.is_map()) {
      for (const auto& [key, value] : json.GetObject()) {
        pb::Message& entry = *message.GetReflection()->AddMessage(&message, &field);
        RETURN_IF_ERROR(ReadOne(key, *field.message_type()->map_key(), entry));
        RETURN_IF_ERROR(
            At(ReadOne(value, *field.message_type()->map_value(), entry), Quote(TextOf(key))));
      }
      return absl::OkStatus();
    }
    for (int64_t i = 0; const Json& item : json.GetArray()) {
      RETURN_IF_ERROR(At(ReadOne(item, field, message), "item ", ++i));
    }
    return absl::OkStatus();
  }

  // A number may be sent as text.
  template <typename T>
  static absl::StatusOr<T> NumberOf(const Json& json) {
    if constexpr (std::is_floating_point_v<T>) {
      const std::optional<double> real = json.IsString() ? ParseDouble(TextOf(json)) : std::nullopt;
      if (json.IsNumber() || real) return static_cast<T>(real ? *real : json.GetDouble());
      return Invalid("it must be a number");
    } else {
      T whole = 0;
      if (json.Is<T>()) return json.Get<T>();
      if (json.IsString() && absl::SimpleAtoi(TextOf(json), &whole)) return whole;
      if (json.IsDouble() && absl::SimpleAtoi(FormatNumber(json.GetDouble()), &whole)) return whole;
      return Invalid("it must be a whole number from ", std::numeric_limits<T>::min(), " to ",
                     std::numeric_limits<T>::max());
    }
  }

  static absl::StatusOr<int> EnumOf(const Json& json, const pb::EnumDescriptor& type) {
    const pb::EnumValueDescriptor* found = json.IsInt()      ? type.FindValueByNumber(json.GetInt())
                                           : json.IsString() ? type.FindValueByName(TextOf(json))
                                                             : nullptr;
    if (found != nullptr) return found->number();
    std::string names;
    for (int i = 1; i < type.value_count(); ++i) {
      const std::string_view name = type.value(i)->name();
      // The command line and Python say "factor" for UNIT_FACTOR.
      const std::string_view word = name.substr(name.find('_') + 1);
      if (json.IsString() && TextOf(json) == absl::AsciiStrToLower(word)) {
        return type.value(i)->number();
      }
      absl::StrAppend(&names, i > 1 ? ", " : "", name);
    }
    return Invalid("it must be one of ", names);
  }

  static absl::StatusOr<std::string> StringOf(const Json& json, const Field& field) {
    if (!json.IsString()) return Invalid("it must be text");
    if (field.type() != Field::TYPE_BYTES) return std::string(TextOf(json));
    std::string bytes;
    if (absl::Base64Unescape(TextOf(json), &bytes) ||
        absl::WebSafeBase64Unescape(TextOf(json), &bytes)) {
      return bytes;
    }
    return Invalid("it must be base64");
  }

  // Sets the field, or adds to it if it is repeated.
  absl::Status ReadOne(const Json& json, const Field& field, pb::Message& message) {
    RETURN_IF_ERROR(Grow());
    using Access = pb::Reflection;
    const Access& access = *message.GetReflection();
    const auto put =
        [&]<typename T>(
            absl::StatusOr<T> value,
            std::type_identity_t<void (Access::*)(pb::Message*, const Field*, T) const> set,
            decltype(set) add) {
          if (!value.ok()) return value.status();
          (access.*(field.is_repeated() ? add : set))(&message, &field, *std::move(value));
          return absl::OkStatus();
        };
    switch (field.cpp_type()) {
      case Field::CPPTYPE_INT32:
        return put(NumberOf<int32_t>(json), &Access::SetInt32, &Access::AddInt32);
      case Field::CPPTYPE_INT64:
        return put(NumberOf<int64_t>(json), &Access::SetInt64, &Access::AddInt64);
      case Field::CPPTYPE_UINT32:
        return put(NumberOf<uint32_t>(json), &Access::SetUInt32, &Access::AddUInt32);
      case Field::CPPTYPE_UINT64:
        return put(NumberOf<uint64_t>(json), &Access::SetUInt64, &Access::AddUInt64);
      case Field::CPPTYPE_FLOAT:
        return put(NumberOf<float>(json), &Access::SetFloat, &Access::AddFloat);
      case Field::CPPTYPE_DOUBLE:
        return put(NumberOf<double>(json), &Access::SetDouble, &Access::AddDouble);
      case Field::CPPTYPE_ENUM:
        return put(EnumOf(json, *field.enum_type()), &Access::SetEnumValue, &Access::AddEnumValue);
      case Field::CPPTYPE_STRING:
        return put(StringOf(json, field), &Access::SetString, &Access::AddString);
      case Field::CPPTYPE_BOOL:
        if (!json.IsBool()) return Invalid("it must be true or false");
        return put(absl::StatusOr<bool>(json.GetBool()), &Access::SetBool, &Access::AddBool);
      default:
        return Read(json, field.is_repeated() ? *access.AddMessage(&message, &field)
                                              : *access.MutableMessage(&message, &field));
    }
  }

  const Call::MayGrow may_grow_;
  const std::span<const std::string_view> skipped_;
  int64_t values_ = 0;
};

}  // namespace

int64_t ParsedBytes(std::string_view text) {
  return kValueBytes *
         (1 + std::ranges::count_if(text, [](char c) { return c == ',' || c == ':' || c == '['; }));
}

absl::Status ParseObject(std::span<char> text, rapidjson::Document& document) {
  std::string_view rest(text.data(), text.size());
  absl::ConsumePrefix(&rest, "\xef\xbb\xbf");
  document.SetObject();
  if (absl::StripAsciiWhitespace(rest).empty()) return absl::OkStatus();
  if (rest.starts_with("\xff\xfe") || rest.starts_with("\xfe\xff")) {
    return Invalid("the body is UTF-16; send it as UTF-8");
  }
  InPlace stream(text.last(rest.size()));
  Checker checker{{}, document};
  rapidjson::ParseResult result;
  auto parse = [&](rapidjson::Document&) {
    constexpr unsigned kFlags = rapidjson::kParseInsituFlag |
                                rapidjson::kParseNumbersAsStringsFlag |
                                rapidjson::kParseNanAndInfFlag;
    result = rapidjson::Reader().Parse<kFlags>(stream, checker);
    return !result.IsError();
  };
  document.Populate(parse);
  if (!checker.fault.empty()) return Invalid("the body is refused, since ", checker.fault);
  if (!result.IsError() && stream.Tell() < rest.size()) {
    result.Set(rapidjson::kParseErrorDocumentRootNotSingular, stream.Tell());
  }
  if (result.IsError()) {
    return Invalid("the body is not JSON, at byte ", result.Offset(), ": ",
                   rapidjson::GetParseError_En(result.Code()));
  }
  return document.IsObject() ? absl::OkStatus() : Invalid("the body must be a JSON object");
}

const Json* MemberOf(const Json& object, std::string_view key) {
  if (!object.IsObject()) return nullptr;
  const auto found = object.FindMember(Json(rapidjson::StringRef(key.data(), key.size())));
  return found == object.MemberEnd() || found->value.IsNull() ? nullptr : &found->value;
}

std::string WideIntegerOf(const Json& value) {
  if (!value.IsNumber() || value.IsDouble() || std::abs(value.GetDouble()) < 0x1p53) return "";
  return value.IsInt64() ? absl::StrCat(value.GetInt64()) : absl::StrCat(value.GetUint64());
}

absl::Status ReadMessage(const Json& json, pb::Message& message, Call::MayGrow may_grow,
                         std::span<const std::string_view> skipped) {
  return MessageReader(may_grow, skipped).Read(json, message);
}

}  // namespace understory::http
