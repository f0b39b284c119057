#include "client/cli/terminal_text.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <cstdlib>
#include <cwchar>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

// Splits valid UTF-8 into characters, each with its width in terminal cells.
std::vector<std::pair<std::string_view, int>> Characters(std::string_view text) {
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t before = uselocale(utf8);
  std::vector<std::pair<std::string_view, int>> characters;
  for (std::mbstate_t state{}; !text.empty(); text.remove_prefix(characters.back().first.size())) {
    wchar_t wide = L'?';
    // NOLINTNEXTLINE(concurrency-mt-unsafe): it is given its own state.
    const size_t size = std::mbrtowc(&wide, text.data(), text.size(), &state);
    characters.emplace_back(text.substr(0, size >= 1 && size <= 4 ? size : 1),
                            std::abs(wcwidth(wide)));
  }
  uselocale(before);
  return characters;
}

}  // namespace

int WidthOf(std::string_view text) {
  const std::string printable = Printable(text);
  int width = 0;
  for (const auto& [character, cells] : Characters(printable)) width += cells;
  return width;
}

std::string Fit(std::string_view text, int width) {
  const std::string printable = Printable(text);
  const bool cut = WidthOf(text) > width;
  std::string fitted;
  for (const auto& [character, cells] : Characters(printable)) {
    if (cut && cells >= width) break;
    fitted += character;
    width -= cells;
  }
  if (cut && width-- > 0) fitted += "…";
  return fitted.append(std::max(width, 0), ' ');
}

std::string Terminal::Paint(std::string_view style, std::string_view text) const {
  if (!colour) return std::string(text);
  const bool ends_line = absl::ConsumeSuffix(&text, "\n");
  return absl::StrCat("\x1b[", style, "m", text, "\x1b[0m", ends_line ? "\n" : "");
}

std::string Terminal::Wrap(std::string_view text, int indent) const {
  std::string lines;
  int used = 0;
  for (const std::string_view word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    if (used > 0 && used + 1 + WidthOf(word) >= width) {
      lines += '\n';
      used = 0;
    }
    const int gap = used == 0 ? indent : 1;
    lines.append(gap, ' ') += word;
    used += gap + WidthOf(word);
  }
  return lines.empty() ? lines : lines + '\n';
}

std::string Terminal::Hang(std::string_view label, std::string_view text, int indent) const {
  indent = std::min(indent, width / 2);
  const std::string lines = Wrap(text, indent);
  if (lines.empty() || WidthOf(label) + 1 >= indent) {
    return absl::StrCat(Printable(label), "\n", lines);
  }
  return Fit(label, indent) + lines.substr(indent);
}

Terminal Terminal::OfStandardOutput() {
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0) return {};
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets variables.
  const char* no_colour = std::getenv("NO_COLOR");
  return {.width = size.ws_col > 0 ? size.ws_col : Terminal().width,
          .colour = no_colour == nullptr || *no_colour == '\0'};
}

}  // namespace understory::cli
