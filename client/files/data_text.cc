#include "client/files/data_text.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace understory {

void AppendJsonValue(const google::protobuf::Value& value, std::string& out) {
  if (value.has_number_value()) return AppendJsonNumber(value.number_value(), out);
  out += value.has_string_value() ? JsonString(value.string_value())
         : value.has_bool_value() ? (value.bool_value() ? "true" : "false")
                                  : "null";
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
