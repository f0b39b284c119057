// Keeps totals of a model's inputs and answers, from which the metrics show drift.
//
// It looks at every row while that takes under a hundredth of one core. Beyond that it looks at a
// random sample of each batch, and weights each row by how many rows it was drawn from. A small
// batch may be skipped altogether, and its rows are then added to the weights of the next sample.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include "models/base/mutex.h"
#include "server/scoring/scored_rows.h"
#include "server/telemetry/column_bins.h"
#include "server/telemetry/drift_totals.h"

namespace understory {

// Safe to use concurrently.
class DriftMonitor final : public Observer {
 public:
  // Watches the `most` columns that the trees split on most often. `state` has their training
  // distributions, if any. Keeps a reference to the model's plan.
  DriftMonitor(const CompiledModel& model, const Forest& forest, const v1::Preprocessing& state,
               int64_t most);

  void Observe(const ScoredRows& scored) override;
  DriftTotals Totals() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct Reader {
    Step step;
    ColumnBins bins;
  };

  // Chooses the columns to watch. `splits` says how often the trees split on each column.
  void WatchColumns(const std::vector<int64_t>& splits, const v1::Preprocessing& state,
                    int64_t most) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Returns how many of a batch's rows there is time to look at, and spends that time.
  int64_t TakeSampleSize(int64_t rows, bool explained) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ObserveCells(const Rows& rows, int64_t row, double weight)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ObserveAnswers(const Results& results, int64_t row, double weight, bool explained)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Plan& plan_;
  const int64_t outputs_;
  const v1::Unit usual_unit_;
  std::vector<Reader> readers_;         // One for each of totals_.columns.
  std::vector<uint32_t> contributors_;  // One for each of totals_.contributions.
  mutable Mutex mutex_;
  DriftTotals totals_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point last_batch_ ABSL_GUARDED_BY(mutex_);
  double spare_nanoseconds_ ABSL_GUARDED_BY(mutex_) = 0;  // Time earned, and not yet spent.
  int64_t skipped_rows_ ABSL_GUARDED_BY(mutex_) = 0;      // Not yet added to any sample's weights.
  uint64_t draws_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace understory
