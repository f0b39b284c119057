// A progress bar on standard error.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

namespace understory::cli {

// Shows nothing unless standard error is a terminal and the results are going elsewhere. It erases
// itself when destroyed. For one thread at a time.
class Progress {
 public:
  Progress();
  ~Progress();

  // `share` is from 0 to 1, or unknown when reading a pipe.
  void Show(int64_t rows, std::optional<double> share);

 private:
  struct Bar;
  std::unique_ptr<Bar> bar_;
};

}  // namespace understory::cli
