// Has a label's shadow version score rows that have been answered, and counts how it differs.
//
// It works on copies, on one thread that gives way to all others, and drops whatever would wait.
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
