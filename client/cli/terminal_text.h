// Measures, pads, wraps and colours users' text for a terminal.
#pragma once

#include <string>
#include <string_view>

namespace understory::cli {

// Returns the terminal cells that the text takes once printable. East Asian characters take two.
int WidthOf(std::string_view text);

// Returns the text made printable, and padded or cut to exactly `width` cells.
std::string Fit(std::string_view text, int width);

struct Terminal {
  static Terminal OfStandardOutput();

  // `style` is the parameter of an ANSI escape. A last newline stays outside it.
  std::string Paint(std::string_view style, std::string_view text) const;
  // Breaks text, which must already be printable, at spaces into indented lines.
  std::string Wrap(std::string_view text, int indent) const;
  // Wraps text from the column `indent` on, beside the label, or below it if that is too wide.
  std::string Hang(std::string_view label, std::string_view text, int indent) const;

  int width = 100;
  bool colour = false;
};

}  // namespace understory::cli
