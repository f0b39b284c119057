// Runs engines on a pool of threads.
//
// Jobs take turns of a limited number of rows, so a large job neither holds up a small one nor
// leaves threads idle. A quick job does not even wait for a turn to end: it runs when the engine
// next pauses. Small jobs that are already waiting for the same engine run as one batch; nothing
// ever waits for others to arrive.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "kernels/engine.h"
#include "models/base/mutex.h"

namespace understory {

// Some rows for one engine. What it points to must live until `done` has returned; `done` itself
// can keep it alive.
struct Job {
  const Engine* engine = nullptr;
  Work work;
  Part part;
  int64_t turn_rows = 1;  // The most that it runs before other jobs get a turn.
  bool quick = false;
  const std::atomic<bool>* cancelled = nullptr;  // Once set, it stops at its next pause.
  // Called exactly once, on a pool thread, after the last turn that started has ended.
  absl::AnyInvocable<void(absl::Status) &&> done;
};

class Scheduler {
 public:
  // With `yields`, its threads give way to the process's others whenever those want a core.
  // `on_batch` hears how many rows each run of an engine has.
  explicit Scheduler(int threads, bool yields = false,
                     std::function<void(int64_t)> on_batch = nullptr);
  // Finishes every job that was submitted.
  ~Scheduler();

  // Both are safe to call concurrently, and from a job's `done`.
  void Submit(Job job);
  // A job that needs no engine.
  void Post(absl::AnyInvocable<void() &&> task);

 private:
  using Clock = std::chrono::steady_clock;

  // While a job is queued or running, all but `job` is guarded by mutex_.
  struct Progress {
    Job job;
    Clock::time_point submitted = Clock::now();
    Clock::time_point begun;
    int64_t started = 0;  // Rows.
    int running = 0;      // Turns.
    absl::Status status;
  };

  // Jobs with rows not yet started.
  using Queue = std::deque<std::shared_ptr<Progress>>;

  struct Batch {
    std::vector<std::shared_ptr<Progress>> jobs;
    std::vector<Part> parts;
  };

  void Serve();
  void TakeBatch(Queue& queue, Batch& batch) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunBatch(Batch& batch);
  void RunQuickJobs();

  const std::function<void(int64_t)> on_batch_;
  Mutex mutex_;
  std::condition_variable wake_;
  Queue quick_ ABSL_GUARDED_BY(mutex_);
  Queue slow_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> quick_are_waiting_ = false;
  int idle_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace understory
