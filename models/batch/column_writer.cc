#include "models/batch/column_writer.h"

#include <cmath>
#include <optional>

#include "absl/strings/ascii.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

template <typename T>
void Append(T value, std::string& buffer) {
  buffer.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

std::optional<Number> ParseNumber(std::string_view text) {
  if (const auto integer = ParseInteger(text)) return FromInteger(*integer);
  if (const auto real = ParseDouble(text)) return FromReal(*real);
  if (const auto flag = ParseBool(text)) return FromInteger(*flag);
  return std::nullopt;
}

}  // namespace

ColumnWriter::ColumnWriter(const Column& column) : column_(column) {
  if (column_.takes_text()) Append<uint32_t>(0, offsets_);
}

void ColumnWriter::AppendText(std::string_view text) {
  values_ += text;
  Append<uint32_t>(values_.size(), offsets_);
}

void ColumnWriter::AddMissing() {
  if (column_.takes_text()) {
    AppendText("");
  } else if (column_.kind == Column::Kind::kCategory) {
    Append<int32_t>(-1, values_);
  } else {
    Append<double>(kMissing, values_);
  }
}

absl::Status ColumnWriter::AddNumber(Number number) {
  if (std::isnan(number.real)) {
    AddMissing();
  } else if (column_.kind == Column::Kind::kHashed && number.is_integer) {
    AppendText(absl::StrCat(number.integer));  // As CatBoost does.
  } else if (column_.takes_text()) {
    return Invalid(FormatNumber(number.real), " is a number, but the column's categories are text",
                   "; send the category as text");
  } else if (column_.kind == Column::Kind::kCategory) {
    Append<int32_t>(column_.vocabulary->CodeOf(number), values_);
  } else {
    Append<double>(number.real, values_);
  }
  return absl::OkStatus();
}

absl::Status ColumnWriter::AddText(std::string_view text) {
  if (column_.takes_text()) {
    AppendText(text);
    return absl::OkStatus();
  }
  text = absl::StripAsciiWhitespace(text);
  if (text.empty()) return AddNumber({});
  if (const std::optional<Number> number = ParseNumber(text)) return AddNumber(*number);
  if (column_.kind == Column::Kind::kCategory) {
    Append<int32_t>(column_.vocabulary->size(), values_);
    return absl::OkStatus();
  }
  return Invalid(Quote(text), " is not a number; ",
                 column_.kind == Column::Kind::kCode
                     ? "the model does not store its categories, so send the category's code"
                     : "leave the cell empty if it is missing");
}

Place ColumnWriter::MoveInto(Rows& rows) && {
  Cells cells;
  cells.values = rows.converted.emplace_front(std::move(values_)).data();
  if (column_.takes_text()) {
    cells.layout = Layout::kText;
    cells.offsets = rows.converted.emplace_front(std::move(offsets_)).data();
  } else if (column_.kind == Column::Kind::kCategory) {
    cells.type = DataType::kInt32;
    cells.codes = true;
  }
  rows.sources.push_back(cells);
  return {static_cast<uint32_t>(rows.sources.size() - 1), 0};
}

}  // namespace understory
