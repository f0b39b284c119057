// Interprets the text of one cell or column name in a file of rows.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace understory {

// Whether the text is empty or a word for a missing value, such as NA, ? or null.
bool IsMissingWord(std::string_view text);

// Returns NaN for a missing word, 1 or 0 for true or false, and nothing if it is not a number.
// `decimal` is '.' or ','; the other mark is never accepted, since it might group thousands.
std::optional<double> ParseCell(std::string_view text, char decimal);

// Whether ParseCell accepts the text with either decimal mark.
bool IsNumberOrMissing(std::string_view text);
// The same, but false for a missing word.
bool IsNumber(std::string_view text);

// Normalizes a name for loose matching: it ignores case, and treats spaces, - and _ alike.
std::string LooseName(std::string_view name);

}  // namespace understory
