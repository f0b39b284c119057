// Runs engines on a pool of threads.
//
// Jobs take turns, one slice of rows each, so a large job neither holds up a small one nor leaves
// threads idle. Small jobs that are already waiting for the same engine run as one batch; nothing
// ever waits for others to arrive.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "kernels/engine.h"

namespace understory {

// What a job points to must live until `done` has returned; `done` itself can keep it alive.
struct Job {
  const Engine* engine = nullptr;
  Work work;
  Part part;
  int64_t slice_rows = 1;
  const std::atomic<bool>* cancelled = nullptr;  // Once set, no more slices start.
  // Called exactly once, on a pool thread, after the last slice that started has ended.
  absl::AnyInvocable<void(absl::Status) &&> done;
};

class Scheduler {
 public:
  explicit Scheduler(int threads);
  // Finishes every job that was submitted.
  ~Scheduler();

  // Safe to call concurrently, and from a job's `done`.
  void Submit(Job job);

 private:
  struct Progress {
    Job job;
    int64_t started = 0;  // Rows.
    int running = 0;      // Slices.
    absl::Status status;
  };

  struct Batch {
    std::vector<std::shared_ptr<Progress>> jobs;
    std::vector<Part> parts;
  };

  void Serve();
  void TakeBatch(Batch& batch);

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::shared_ptr<Progress>> queue_;  // Jobs with rows not yet started.
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace understory
