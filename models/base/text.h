// Parses and formats numbers, and escapes users' text for display, independently of the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace understory {

// Parses the whole of `text`, which may be "inf" or "nan" and may start with "+".
std::optional<double> ParseDouble(std::string_view text);

// Parses the whole of `text` as an exact integer. A fraction of zeros, as in "7.0", is allowed.
std::optional<int64_t> ParseInteger(std::string_view text);

// Parses "true" or "false", ignoring case.
std::optional<bool> ParseBool(std::string_view text);

// Appends the shortest text that reads back as the same value.
void AppendNumber(double value, std::string& out);
void AppendNumber(float value, std::string& out);
std::string FormatNumber(double value);

bool IsUtf8(std::string_view text);

// Escapes control characters, direction overrides and invalid bytes, giving one line of UTF-8.
std::string Printable(std::string_view text);

// Returns the text for use in a message: printable, in double quotes, and cut short if it is long.
std::string Quote(std::string_view text);

// Returns all of the text as a printable JSON string, with its quotes.
std::string JsonString(std::string_view text);
void AppendJsonString(std::string_view text, std::string& out);

// Returns a phrase such as "1 row" or "2 rows".
std::string Count(int64_t count, std::string_view noun);

}  // namespace understory
