// Runs shadow versions. A label may name a *shadow*: a version that scores a sample of the label's
// rows after they have been answered, and whose answers go to no caller. How they differ from the
// answers that were sent is counted in the shadow's metrics.
//
// Shadows must never slow callers down. So they work on copies of the rows, on one thread of the
// lowest priority, and rows are dropped when the server is busy or too many are waiting.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "server/calls/admission.h"
#include "server/calls/held_query.h"
#include "server/scheduler/task_thread.h"

namespace understory {

// Safe to use concurrently.
class Shadows {
 public:
  // The answers that some of a piece's rows were sent.
  struct Sent {
    static Sent Of(const ScoredRows& scored);

    std::vector<uint32_t> rows;
    std::vector<double> predictions;  // [row][output]
    std::vector<uint32_t> classes;    // [row], for a classifier.
  };

  explicit Shadows(const Admission& admission) : admission_(admission) {}

  // Call it once the reply has gone. The query has a shadow.
  void Offer(const HeldQuery& query, Sent sent);

 private:
  bool IsBusy() const;

  const Admission& admission_;
  std::atomic<int64_t> waiting_bytes_ = 0;
  TaskThread thread_{/*yields=*/true};
};

}  // namespace understory
