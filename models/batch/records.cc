#include "models/batch/records.h"

#include <cmath>

#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/builder.h"
#include "models/batch/row_error.h"
#include "models/batch/schema.h"

namespace understory {

using google::protobuf::Value;

Value ValueOf(Number number) {
  Value value;
  if (std::isnan(number.real)) {
    value.set_null_value(google::protobuf::NULL_VALUE);
  } else if (number.is_integer && std::abs(number.real) >= 0x1p53) {
    value.set_string_value(absl::StrCat(number.integer));
  } else if (std::isinf(number.real)) {
    value.set_string_value(FormatNumber(number.real));
  } else {
    value.set_number_value(number.real);
  }
  return value;
}

Value ValueOf(const Cells& cells, int64_t row, uint32_t position) {
  Value value;
  if (cells.layout == Layout::kText) {
    const Bytes text = ReadText(cells, row);
    if (text.data == nullptr) return ValueOf(Number{});
    value.set_string_value(std::string_view(text.data, text.size));
    return value;
  }
  const Number number = ReadNumber(cells, row, position);
  if (cells.type != DataType::kBool || std::isnan(number.real)) return ValueOf(number);
  value.set_bool_value(number.integer != 0);
  return value;
}

absl::Status AbsentFromRecord(std::string_view column) {
  return AboutColumn(Invalid("the record lacks this column; send null if it is missing"), column,
                     ErrorKind::kAbsent);
}

absl::Status AppendUntyped(const Value& value, v1::Text& text) {
  if (value.has_string_value() || value.has_null_value()) {
    AppendText(value.string_value(), text);
  } else if (value.has_bool_value()) {
    AppendText(value.bool_value() ? "true" : "false", text);
  } else if (value.has_number_value()) {
    AppendText(ExactText(FromReal(value.number_value())), text);
  } else {
    return Invalid("a cell must be a number, text, a boolean or null, not a list or an object");
  }
  return absl::OkStatus();
}

}  // namespace understory
