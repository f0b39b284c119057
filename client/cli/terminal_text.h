// Fitting users' text into columns on a terminal.
#pragma once

#include <string>
#include <string_view>

namespace understory::cli {

// The cells that the text takes once it is made printable. East Asian characters take two.
int WidthOf(std::string_view text);

// Printable, and padded or cut to exactly `width` cells.
std::string Fit(std::string_view text, int width);

}  // namespace understory::cli
