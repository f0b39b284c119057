// What the text of one cell means.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace understory {

// Empty, NA, ?, null and their like.
bool IsMissingWord(std::string_view text);

// NaN for a missing word, 1 or 0 for true or false, and nothing if it is not a number. `decimal`
// is '.' or ','; the other one is never accepted, since it might group thousands.
std::optional<double> ParseCell(std::string_view text, char decimal);

// Lower case, with spaces, dashes and underscores made alike: for matching names loosely.
std::string LooseName(std::string_view name);

}  // namespace understory
