#include "client/cli/progress.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <sstream>

#include "indicators/progress_bar.hpp"
#include "models/base/text.h"

namespace understory::cli {

namespace option = indicators::option;

// The library draws into a string. Left to itself it would pad to the width of standard output,
// which is not the terminal.
struct Progress::Bar {
  std::ostringstream line;
  indicators::ProgressBar bar{option::BarWidth{30}, option::ShowPercentage{true},
                              option::ShowRemainingTime{true}, option::Stream{line}};
};

Progress::Progress() {
  if (isatty(STDERR_FILENO) && !isatty(STDOUT_FILENO)) bar_ = std::make_unique<Bar>();
}

Progress::~Progress() {
  if (bar_ != nullptr) std::cerr << "\x1b[K" << std::flush;
}

void Progress::Show(int64_t rows, std::optional<double> share) {
  if (bar_ == nullptr) return;
  bar_->line.str("");
  if (share) bar_->bar.set_progress(std::clamp<size_t>(100 * *share, 1, 99));
  std::string line = bar_->line.str();
  line.erase(line.find_last_not_of(" \r") + 1);
  // The cursor goes back to the start, so that a note overwrites the bar.
  std::cerr << line + " " + Count(rows, "row") + "\x1b[K\r" << std::flush;
}

}  // namespace understory::cli
