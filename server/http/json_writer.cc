// Writes messages as JSON. Only fields that can be unset are ever left out, so a row 0 shows.
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "client/files/data_text.h"
#include "server/http/json.h"

namespace understory::http {
namespace {

class MessageWriter {
 public:
  using Message = google::protobuf::Message;
  using Field = google::protobuf::FieldDescriptor;
  using Access = google::protobuf::Reflection;

  MessageWriter(Dialect dialect, std::string& out)
      : is_plain_(dialect == Dialect::kPlain), out_(out) {}

  void Write(const Message& message) {
    const google::protobuf::Descriptor& type = *message.GetDescriptor();
    if (&type == google::protobuf::Value::descriptor()) {
      return AppendJsonValue(static_cast<const google::protobuf::Value&>(message), out_);
    }
    const Access& access = *message.GetReflection();
    if (&type == google::protobuf::Struct::descriptor()) {
      return WriteField(message, access, *type.field(0));
    }
    out_ += '{';
    for (int i = 0; i < type.field_count(); ++i) {
      const Field& field = *type.field(i);
      if (field.has_presence() && !access.HasField(message, &field)) continue;
      absl::StrAppend(&out_, out_.back() == '{' ? "\"" : ",\"",
                      is_plain_ ? field.name() : field.json_name(), "\":");
      WriteField(message, access, field);
    }
    out_ += '}';
  }

 private:
  void WriteField(const Message& message, const Access& access, const Field& field) {
    if (!field.is_repeated()) return WriteOne(message, access, field, -1);
    out_ += field.is_map() ? '{' : '[';
    for (int i = 0, count = access.FieldSize(message, &field); i < count; ++i) {
      if (i > 0) out_ += ',';
      if (!field.is_map()) {
        WriteOne(message, access, field, i);
        continue;
      }
      // Every map's keys are text.
      const Message& entry = access.GetRepeatedMessage(message, &field, i);
      WriteOne(entry, *entry.GetReflection(), *field.message_type()->map_key(), -1);
      out_ += ':';
      WriteOne(entry, *entry.GetReflection(), *field.message_type()->map_value(), -1);
    }
    out_ += field.is_map() ? '}' : ']';
  }

  // `index` is negative unless the field is repeated.
  void WriteOne(const Message& message, const Access& access, const Field& field, int index) {
    const auto get = [&](auto one, auto of_many) {
      return index < 0 ? (access.*one)(message, &field) : (access.*of_many)(message, &field, index);
    };
    switch (field.cpp_type()) {
      case Field::CPPTYPE_INT32:
        return Put(get(&Access::GetInt32, &Access::GetRepeatedInt32));
      case Field::CPPTYPE_INT64:
        return Put(get(&Access::GetInt64, &Access::GetRepeatedInt64));
      case Field::CPPTYPE_UINT32:
        return Put(get(&Access::GetUInt32, &Access::GetRepeatedUInt32));
      case Field::CPPTYPE_UINT64:
        return Put(get(&Access::GetUInt64, &Access::GetRepeatedUInt64));
      case Field::CPPTYPE_FLOAT:
        return Put(get(&Access::GetFloat, &Access::GetRepeatedFloat));
      case Field::CPPTYPE_DOUBLE:
        return Put(get(&Access::GetDouble, &Access::GetRepeatedDouble));
      case Field::CPPTYPE_BOOL:
        return absl::StrAppend(&out_,
                               get(&Access::GetBool, &Access::GetRepeatedBool) ? "true" : "false");
      case Field::CPPTYPE_ENUM:
        return absl::StrAppend(&out_, "\"", get(&Access::GetEnum, &Access::GetRepeatedEnum)->name(),
                               "\"");
      case Field::CPPTYPE_STRING: {
        const std::string text = get(&Access::GetString, &Access::GetRepeatedString);
        return absl::StrAppend(&out_, field.type() == Field::TYPE_BYTES
                                          ? '"' + absl::Base64Escape(text) + '"'
                                          : JsonString(text));
      }
      default:
        return Write(index < 0 ? access.GetMessage(message, &field)
                               : access.GetRepeatedMessage(message, &field, index));
    }
  }

  template <typename T>
  void Put(T number) {
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isfinite(number)) return AppendNumber(number, out_);
      out_ += std::isnan(number) ? R"("NaN")" : number > 0 ? R"("Infinity")" : R"("-Infinity")";
    } else {
      const char* quote = sizeof(T) == 8 && !is_plain_ ? "\"" : "";
      absl::StrAppend(&out_, quote, number, quote);
    }
  }

  const bool is_plain_;
  std::string& out_;
};

}  // namespace

std::string WriteMessage(const google::protobuf::Message& message, Dialect dialect) {
  std::string json;
  MessageWriter(dialect, json).Write(message);
  return json;
}

}  // namespace understory::http
