#include "client/files/data_text.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace understory {

void AppendJsonValue(const google::protobuf::Value& value, std::string& out) {
  if (value.has_number_value()) return AppendJsonNumber(value.number_value(), out);
  if (value.has_string_value()) return AppendJsonString(value.string_value(), out);
  out += value.has_bool_value() ? (value.bool_value() ? "true" : "false") : "null";
}

std::string JsonFields(const google::protobuf::Message& message) {
  using Field = google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& values = *message.GetReflection();
  std::string out;
  for (int index = 0; index < message.GetDescriptor()->field_count(); ++index) {
    const Field* field = message.GetDescriptor()->field(index);
    const bool many = field->is_repeated();
    if (field->has_presence() && !values.HasField(message, field)) continue;
    absl::StrAppend(&out, out.empty() ? "\"" : ",\"", field->name(), many ? "\":[" : "\":");
    for (int i = 0; i < (many ? values.FieldSize(message, field) : 1); ++i) {
      if (i > 0) out += ',';
      if (field->cpp_type() == Field::CPPTYPE_MESSAGE) {
        out += "{" +
               JsonFields(many ? values.GetRepeatedMessage(message, field, i)
                               : values.GetMessage(message, field)) +
               "}";
      } else if (field->cpp_type() == Field::CPPTYPE_DOUBLE) {
        AppendJsonNumber(
            many ? values.GetRepeatedDouble(message, field, i) : values.GetDouble(message, field),
            out);
      } else {
        out += field->cpp_type() == Field::CPPTYPE_STRING
                   ? JsonString(values.GetString(message, field))
                   : absl::StrCat(values.GetUInt64(message, field));
      }
    }
    if (many) out += ']';
  }
  return out;
}

std::string CsvCell(std::string_view text, LineEnds line_ends) {
  std::string cell;
  for (size_t at = 0;
       line_ends == LineEnds::kKeep && (at = text.find_first_of("\t\r\n")) != text.npos;
       text.remove_prefix(at + 1)) {
    (cell += Printable(text.substr(0, at))) += text[at];
  }
  cell += Printable(text);
  const size_t sign = cell.find_first_of("=+-@");
  if (sign != std::string::npos && sign == cell.find_first_not_of(" \t\r\n") &&
      !ParseDouble(cell)) {
    cell.insert(0, "'");
  }
  if (cell.find_first_of("\",;\t\r\n") == std::string::npos) return cell;
  return absl::StrCat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
}

}  // namespace understory
