// Runs engines on a pool of threads.
//
// Jobs take turns of a limited number of rows, so a large job neither holds up a small one nor
// leaves threads idle. A quick job does not even wait for a turn to end: it runs when the engine
// next pauses. Small jobs that are already waiting for the same engine run as one batch; nothing
// ever waits for others to arrive.
//
// A thread takes a turn only once it has reserved the working memory that the engine will allocate.
// So a job that needs a great deal runs on as many threads as the budget allows. A thread gives
// that memory back soon after its last use, and at once if it finds that it has too little.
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
#include "models/base/budget.h"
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
  struct Hooks {
    std::function<void(int64_t rows)> on_batch;  // Hears of each run of an engine.
    std::shared_ptr<Budget> working_memory;      // Null for no limit.
    std::function<void()> release_memory;        // See Device.
  };

  explicit Scheduler(int threads, Hooks hooks = {});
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
    int64_t working_bytes = job.engine != nullptr ? job.engine->WorkingBytes(job.work) : 0;
    bool was_passed_over = false;  // For lack of that memory.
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

  // What one thread keeps to itself.
  struct Worker {
    Reservation memory;     // The sum of `bytes`.
    int64_t bytes[2] = {};  // For its own turns, and for quick ones that run in their pauses.
    Clock::time_point keep_until = Clock::time_point::max();
    bool is_short = false;  // It has failed to reserve more.
    bool was_quick = false;
  };

  void Serve();
  // Returns false if the thread should end, and leaves the batch empty if its memory is due back.
  bool AwaitBatch(Worker& worker, Batch& batch);
  // Whether the worker can take a turn of the job, or end it. `depth` is 1 within a pause.
  bool Afford(Progress& progress, Worker& worker, int depth) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool TakeBatch(Queue& queue, Worker& worker, int depth, Batch& batch)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunBatch(Batch& batch, Worker& worker);
  void RunQuickJobs(Worker& worker);
  void GiveBack(Worker& worker);

  const Hooks hooks_;
  Mutex mutex_;
  std::condition_variable wake_;
  Queue quick_ ABSL_GUARDED_BY(mutex_);
  Queue slow_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> quick_are_waiting_ = false;
  int idle_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t working_bytes_ ABSL_GUARDED_BY(mutex_) = 0;  // What all workers hold.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace understory
