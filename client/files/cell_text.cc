#include "client/files/cell_text.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "models/base/host_device.h"
#include "models/base/text.h"

namespace understory {

bool IsMissingWord(std::string_view text) {
  constexpr std::string_view kWords[] = {"",     "?",   "na",   "n/a",  "#n/a",
                                         "<na>", "nan", "null", "none", "\\n"};
  return std::ranges::any_of(
      kWords, [&](std::string_view word) { return absl::EqualsIgnoreCase(text, word); });
}

std::optional<double> ParseCell(std::string_view text, char decimal) {
  // Most cells are a few digits.
  uint32_t whole = 0;
  const char* end = text.data() + text.size();
  if (const auto read = std::from_chars(text.data(), end, whole);
      read.ec == std::errc() && read.ptr == end) {
    return whole;
  }
  text = absl::StripAsciiWhitespace(text);
  if (decimal == ',' && text.find_first_of(",.") != std::string_view::npos) {
    if (absl::StrContains(text, '.')) return std::nullopt;
    std::string with_point(text);
    std::ranges::replace(with_point, ',', '.');
    return ParseDouble(with_point);
  }
  if (const std::optional<double> number = ParseDouble(text)) return number;
  if (IsMissingWord(text)) return kMissing;
  if (const std::optional<bool> flag = ParseBool(text)) return *flag;
  return std::nullopt;
}

bool IsNumberOrMissing(std::string_view text) {
  return ParseCell(text, '.') || ParseCell(text, ',');
}

bool IsNumber(std::string_view text) { return IsNumberOrMissing(text) && !IsMissingWord(text); }

std::string LooseName(std::string_view name) {
  return absl::AsciiStrToLower(
      absl::StrJoin(absl::StrSplit(name, absl::ByAnyChar(" \t_-"), absl::SkipEmpty()), "_"));
}

}  // namespace understory
