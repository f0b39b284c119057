#include "client/files/data_text.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace understory {

std::string PlainText(const google::protobuf::Value& value) {
  if (value.has_bool_value()) return value.bool_value() ? "true" : "false";
  if (!value.has_number_value()) return value.string_value();
  const double number = value.number_value();
  const bool is_whole = std::abs(number) < 0x1p53 && number == std::trunc(number);
  return is_whole ? absl::StrCat(static_cast<int64_t>(number)) : FormatNumber(number);
}

void AppendJsonValue(const google::protobuf::Value& value, std::string& out) {
  if (value.has_number_value()) return AppendJsonNumber(value.number_value(), out);
  out += value.has_string_value() ? JsonString(value.string_value())
         : value.has_bool_value() ? PlainText(value)
                                  : "null";
}

std::string CsvCell(std::string_view text) {
  std::string cell = Printable(text);
  const size_t sign = cell.find_first_of("=+-@");
  if (sign != std::string::npos && sign == cell.find_first_not_of(' ') && !ParseDouble(cell)) {
    cell.insert(0, "'");
  }
  if (cell.find_first_of("\",;") == std::string::npos) return cell;
  return absl::StrCat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
}

}  // namespace understory
