// Draws a horizontal bar chart to fit a terminal. Each line has labels, a number and a bar.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "client/cli/terminal_text.h"

namespace understory::cli {

struct Bar {
  enum class Kind : uint8_t {
    kChange,  // Signed, and red if it rises or blue if it falls.
    kSize,    // Unsigned.
    kMark,    // No bar, but a mark at `to`.
  };

  std::string name;
  std::string detail;  // A second label, which is cut first when the terminal is narrow.
  double from = 0;
  double to = 0;
  Kind kind = Kind::kChange;
};

// Lays changes, which start from 0, end to end from the baseline, with the largest first. Those
// after the first `top` are summed into one.
std::vector<Bar> Waterfall(double baseline, std::vector<Bar> changes, int top,
                           const std::string& end);

// Each line shows `to` if it is a mark, and otherwise `to` less `from`, on one scale. With
// `factors` those are logarithms, and it shows their exponentials.
void DrawChart(std::span<const Bar> bars, const Terminal& terminal, std::string& out,
               bool factors = false);

}  // namespace understory::cli
