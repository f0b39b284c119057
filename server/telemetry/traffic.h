// Counts the calls that one version of a model has answered, and the rows that it has scored as a
// shadow of another. The counts end when the version is unloaded.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "models/base/mutex.h"
#include "server/telemetry/histogram_totals.h"

namespace understory {

struct TrafficTotals {
  int64_t calls = 0;
  int64_t errors = 0;  // Calls that failed for any reason but being cancelled.
  HistogramTotals seconds{
      {0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 5}};

  // The rest count the rows that the version was offered as a shadow.
  int64_t shadowed = 0;  // Scored, and compared with the answer that was sent.
  int64_t changed = 0;   // The shadowed rows that got another decision.
  int64_t dropped = 0;   // Not scored, because the server was busy.
  int64_t failed = 0;    // Rejected by the shadow.
  HistogramTotals differences{
      {1e-6, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 10, 100, 1e3, 1e4, 1e5}};
};

// Safe to use concurrently.
class Traffic {
 public:
  // Pass no time for a stream, which lasts as long as its client likes.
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
