// Formats values at full precision as JSON and CSV, for programs and spreadsheets.
#pragma once

#include <cmath>
#include <span>
#include <string>
#include <string_view>

#include "google/protobuf/struct.pb.h"
#include "models/base/text.h"

namespace understory {

// JSON has no infinity, so one is written as 1e999, which overflows to it. NaN becomes null.
template <typename T>
void AppendJsonNumber(T value, std::string& out) {
  if (std::isfinite(value)) return AppendNumber(value, out);
  out += std::isnan(value) ? "null" : value > 0 ? "1e999" : "-1e999";
}

// Appends every `stride`th value as a JSON array.
template <typename T>
void AppendJsonList(std::span<const T> values, size_t stride, std::string& out) {
  out += '[';
  for (size_t i = 0; i < values.size(); i += stride) {
    AppendJsonNumber(values[i], i == 0 ? out : out += ',');
  }
  out += ']';
}

void AppendJsonValue(const google::protobuf::Value& value, std::string& out);

// Returns a JSON object's members, without its braces. Unlike protobuf's own form, it has every
// field that is not optional, and gives counts as numbers. The message holds only text, counts,
// doubles and other such messages.
std::string JsonFields(const google::protobuf::Message& message);

// Whether line ends and tabs are spelt out, as other control characters are, or stay, in quotes.
enum class LineEnds : bool { kEscape, kKeep };

// Escapes text for CSV. An apostrophe goes before anything a spreadsheet would run as a formula.
std::string CsvCell(std::string_view text, LineEnds line_ends = LineEnds::kEscape);

}  // namespace understory
