// Finds what a misspelt word was meant to be.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace understory {

// Returns `did you mean "NAME"?` for the name that is closest to `word` or ends in it. If none is
// close, returns `otherwise`, or by default a list of them all.
std::string Suggest(std::string_view word, const std::vector<std::string_view>& names,
                    std::string_view otherwise = "");

}  // namespace understory
