// The counts and times of one version's calls through the Open Inference Protocol, which its
// ModelStatistics reports.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace understory {

// Safe to use concurrently.
struct Usage {
  struct Total {
    void Add(std::chrono::nanoseconds time) {
      ++count;
      nanoseconds += time.count();
    }

    std::atomic<int64_t> count = 0;
    std::atomic<int64_t> nanoseconds = 0;
  };

  Total successes;
  Total failures;
  // Where the successes' time went; see Timing.
  Total queue;
  Total transfer;
  Total compute;
  std::atomic<int64_t> rows = 0;
  std::atomic<int64_t> last_unix_ms = 0;
};

}  // namespace understory
