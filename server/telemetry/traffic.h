// What one version has been asked, as itself and as a shadow. The counts go when it is unloaded.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "models/base/mutex.h"

namespace understory {

struct TrafficTotals {
  struct Histogram {
    void Add(double value) {
      ++counts[std::ranges::lower_bound(edges, value) - edges.begin()];
      sum += value;
    }

    std::vector<double> edges;
    std::vector<double> counts = std::vector<double>(edges.size() + 1);
    double sum = 0;
  };

  int64_t calls = 0;
  int64_t errors = 0;
  Histogram seconds{{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 5}};

  // In rows.
  int64_t shadowed = 0;
  int64_t changed = 0;
  int64_t dropped = 0;
  int64_t failed = 0;
  Histogram differences{{1e-6, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 10, 100, 1e3, 1e4, 1e5}};
};

// Safe to use concurrently.
class Traffic {
 public:
  // A stream's time says nothing of the version, so it has none.
  void AddCall(const absl::Status& status, std::optional<std::chrono::duration<double>> time) {
    const MutexLock lock(mutex_);
    ++totals_.calls;
    totals_.errors += status.ok() || absl::IsCancelled(status) ? 0 : 1;
    if (time) totals_.seconds.Add(time->count());
  }
  void AddShadowRow(bool changed, double difference) {
    const MutexLock lock(mutex_);
    ++totals_.shadowed;
    totals_.changed += changed ? 1 : 0;
    totals_.differences.Add(difference);
  }
  void AddShadowDrops(int64_t rows) {
    const MutexLock lock(mutex_);
    totals_.dropped += rows;
  }
  void AddShadowFailure(int64_t rows = 1) {
    const MutexLock lock(mutex_);
    totals_.failed += rows;
  }
  TrafficTotals totals() const {
    const MutexLock lock(mutex_);
    return totals_;
  }

 private:
  mutable Mutex mutex_;
  TrafficTotals totals_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace understory
