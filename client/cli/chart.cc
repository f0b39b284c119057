#include "client/cli/chart.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

constexpr int kLongestName = 32;
constexpr int kLongestDetail = 24;
constexpr int kLongestBars = 48;
constexpr int kShortestBars = 8;

double ValueOf(const Bar& bar) { return bar.kind == Bar::Kind::kMark ? bar.to : bar.to - bar.from; }

// Formats each bar's value, with enough decimals to show four digits of the largest bar.
std::vector<std::string> FormatBarValues(std::span<const Bar> bars) {
  double largest = 0;
  for (const Bar& bar : bars) {
    if (bar.kind != Bar::Kind::kMark) largest = std::max(largest, std::abs(ValueOf(bar)));
  }
  const int decimals =
      largest == 0 ? 3
                   : static_cast<int>(std::clamp(3 - std::floor(std::log10(largest)), 0.0, 9.0));
  std::vector<std::string> numbers;
  for (const Bar& bar : bars) {
    const double value = ValueOf(bar);
    numbers.push_back(absl::StrCat(bar.kind == Bar::Kind::kChange && value >= 0 ? "+" : "",
                                   std::abs(value) < 1e12 ? absl::StrFormat("%.*f", decimals, value)
                                                          : absl::StrFormat("%.3e", value)));
  }
  return numbers;
}

std::vector<std::string> FormatFactors(std::span<const Bar> bars) {
  std::vector<std::string> numbers;
  for (const Bar& bar : bars) {
    const double value = std::exp(ValueOf(bar));
    numbers.push_back(bar.kind == Bar::Kind::kMark ? absl::StrFormat("%.6g", value)
                                                   : absl::StrFormat("×%.3f", value));
  }
  return numbers;
}

// Draws a bar from `begin` to `end`, which are counted in halves of a terminal cell.
std::string DrawBar(int begin, int end) {
  std::string blocks;
  for (int half = begin / 2 * 2; half < end; half += 2) {
    blocks += half < begin ? "▐" : half + 1 == end ? "▌" : "█";
  }
  return blocks;
}

}  // namespace

std::vector<Bar> Waterfall(double baseline, std::vector<Bar> changes, int top,
                           const std::string& end) {
  std::ranges::stable_sort(changes, std::greater(),
                           [](const Bar& bar) { return std::abs(bar.to); });
  double level = baseline;
  std::vector<Bar> bars = {{"baseline", "", level, level, Bar::Kind::kMark}};
  for (int rank = 0; rank < std::ssize(changes); ++rank) {
    if (rank < top) bars.push_back({changes[rank].name, changes[rank].detail, level});
    if (rank == top) bars.push_back({Count(changes.size() - top, "other"), "", level});
    bars.back().to = level += changes[rank].to;
  }
  bars.push_back({end, "", level, level, Bar::Kind::kMark});
  return bars;
}

void DrawChart(std::span<const Bar> bars, const Terminal& terminal, std::string& out,
               bool factors) {
  const std::vector<std::string> numbers = factors ? FormatFactors(bars) : FormatBarValues(bars);
  int name_width = 0;
  int detail_width = 0;
  int number_width = 0;
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  for (size_t i = 0; i < bars.size(); ++i) {
    name_width = std::clamp(WidthOf(bars[i].name), name_width, kLongestName);
    detail_width = std::clamp(WidthOf(bars[i].detail), detail_width, kLongestDetail);
    number_width = std::max(number_width, WidthOf(numbers[i]));
    low = std::min({low, bars[i].from, bars[i].to});
    high = std::max({high, bars[i].from, bars[i].to});
  }
  // Shorten the labels, details first, until the bars have their minimum width.
  const int shared = terminal.width - number_width - 7;
  name_width = std::min(name_width, std::max({(shared - kShortestBars) * 3 / 5,
                                              shared - kShortestBars - detail_width - 2, 1}));
  detail_width = std::min(detail_width, shared - kShortestBars - name_width - 2);
  if (detail_width < 4 &&
      std::ranges::any_of(
          bars, [&](const Bar& bar) { return WidthOf(bar.detail) > detail_width; })) {
    detail_width = 0;
  }
  const int room =
      std::min(shared - name_width - (detail_width > 0 ? detail_width + 2 : 0), kLongestBars);
  const auto halves = [&](double value) {
    return std::isfinite(high - low) && high > low
               ? static_cast<int>(std::lround(2 * room * (value - low) / (high - low)))
               : 0;
  };

  for (size_t i = 0; i < bars.size(); ++i) {
    const Bar& bar = bars[i];
    absl::StrAppendFormat(&out, "  %s  %s%*s%s", Fit(bar.name, name_width),
                          detail_width > 0 ? Fit(bar.detail, detail_width) + "  " : "",
                          number_width - WidthOf(numbers[i]), "", numbers[i]);
    const int begin = halves(std::min(bar.from, bar.to));
    const int end = halves(std::max(bar.from, bar.to));
    if (room > 0) {
      out.append(2 + std::min(begin / 2, room - 1), ' ');
      const char* style = bar.kind == Bar::Kind::kSize ? "35" : bar.to < bar.from ? "34" : "31";
      out += bar.kind == Bar::Kind::kMark
                 ? "┃"
                 : terminal.Paint(style, begin == end ? "│" : DrawBar(begin, end));
    }
    out += '\n';
  }
}

}  // namespace understory::cli
