#include "models/base/text.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "fast_float/fast_float.h"
#include "utf8_validity.h"

namespace understory {
namespace {

constexpr size_t kLongestQuote = 80;

std::string_view WithoutPlus(std::string_view text) {
  return text.size() > 1 && text[0] == '+' && text[1] != '-' ? text.substr(1) : text;
}

template <typename Float>
void AppendShortest(Float value, std::string& out) {
  char digits[32];
  out.append(digits, std::to_chars(digits, digits + sizeof(digits), value).ptr);
}

// Returns the valid UTF-8 character that `text` starts with, or an empty view.
std::string_view FirstCharacter(std::string_view text) {
  for (size_t length = 1; length <= std::min<size_t>(4, text.size()); ++length) {
    if (IsUtf8(text.substr(0, length))) return text.substr(0, length);
  }
  return {};
}

uint32_t CodePoint(std::string_view character) {
  if (character.size() == 1) return static_cast<uint8_t>(character[0]);
  uint32_t point = character[0] & (0x7f >> character.size());
  for (const char byte : character.substr(1)) point = point << 6 | (byte & 0x3f);
  return point;
}

bool NeedsEscape(uint32_t point) {
  return point < 0x20 || (point >= 0x7f && point < 0xa0) || (point >= 0x2028 && point <= 0x202e) ||
         (point >= 0x2066 && point <= 0x2069);
}

}  // namespace

std::optional<double> ParseDouble(std::string_view text) {
  text = WithoutPlus(text);
  double value = 0;
  const char* end = text.data() + text.size();
  const auto result = fast_float::from_chars(text.data(), end, value);
  // Out of range leaves an infinity or a zero, as Python's float() does.
  if (result.ec == std::errc::invalid_argument || result.ptr != end) return std::nullopt;
  return value;
}

std::optional<int64_t> ParseInteger(std::string_view text) {
  text = WithoutPlus(text);
  int64_t value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  if (result.ec != std::errc()) return std::nullopt;
  const std::string_view rest = text.substr(result.ptr - text.data());
  const bool whole =
      rest.empty() || (rest[0] == '.' && rest.find_first_not_of('0', 1) == std::string_view::npos);
  return whole ? std::optional(value) : std::nullopt;
}

std::optional<bool> ParseBool(std::string_view text) {
  if (absl::EqualsIgnoreCase(text, "true")) return true;
  if (absl::EqualsIgnoreCase(text, "false")) return false;
  return std::nullopt;
}

void AppendNumber(double value, std::string& out) { AppendShortest(value, out); }
void AppendNumber(float value, std::string& out) { AppendShortest(value, out); }

std::string FormatNumber(double value) {
  std::string text;
  AppendNumber(value, text);
  return text;
}

bool IsUtf8(std::string_view text) { return utf8_range::IsStructurallyValid(text); }

std::string Printable(std::string_view text) {
  if (std::ranges::all_of(text, absl::ascii_isprint)) return std::string(text);
  std::string out;
  while (!text.empty()) {
    const std::string_view character = FirstCharacter(text);
    if (character.empty()) {
      absl::StrAppendFormat(&out, "\\x%02x", static_cast<uint8_t>(text[0]));
    } else if (NeedsEscape(CodePoint(character))) {
      absl::StrAppendFormat(&out, "\\u%04x", CodePoint(character));
    } else {
      out += character;
    }
    text.remove_prefix(std::max<size_t>(1, character.size()));
  }
  return out;
}

std::string Quote(std::string_view text) {
  size_t end = std::min(text.size(), kLongestQuote);
  for (int i = 0; i < 3 && end < text.size() && (text[end] & 0xc0) == 0x80; ++i) --end;
  const std::string escaped =
      absl::StrReplaceAll(text.substr(0, end), {{"\\", "\\\\"}, {"\"", "\\\""}});
  return absl::StrCat("\"", Printable(escaped), end < text.size() ? "\"..." : "\"");
}

// Printable's \u escapes are valid JSON. Its \x escapes are not, so their backslashes are doubled.
std::string JsonString(std::string_view text) {
  const std::string valid = IsUtf8(text) ? std::string(text) : Printable(text);
  return absl::StrCat("\"", Printable(absl::StrReplaceAll(valid, {{"\\", "\\\\"}, {"\"", "\\\""}})),
                      "\"");
}

void AppendJsonString(std::string_view text, std::string& out) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (!std::ranges::all_of(text, is_plain)) return void(out += JsonString(text));
  ((out += '"') += text) += '"';
}

std::string Count(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

}  // namespace understory
