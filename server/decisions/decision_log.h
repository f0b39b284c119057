// Commits records to the decision log in groups, so that a call can wait until its own is safe.
//
// One thread writes all that has gathered, syncs once, and then releases those calls. If that
// fails, or the disk stalls, the log is *failing*: the calls that wait and all new ones are
// refused. The thread then tries to begin a new chain each second, until it can.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "models/base/mutex.h"
#include "server/decisions/chain_writer.h"
#include "server/telemetry/log.h"

namespace understory {

// Safe to use concurrently.
class DecisionLog {
 public:
  using Seconds = std::chrono::duration<double>;
  using Done = absl::AnyInvocable<void(absl::Status) &&>;

  struct Options {
    std::filesystem::path folder;
    int64_t file_bytes = 128 << 20;
    Seconds file_age = std::chrono::hours(1);
    Seconds retention{0};  // 0 keeps everything.
    Seconds stall{3};      // How long the disk may take over one group.
    Seconds retry{1};
    Log log = [](const LogLine&) {};
    std::function<void()> on_change = [] {};     // Of status().
    std::function<void()> before_write = [] {};  // Lets a test stall it.
  };

  static absl::StatusOr<std::unique_ptr<DecisionLog>> Open(Options options);
  ~DecisionLog();

  // UNAVAILABLE while it is failing. The message is fit for callers.
  absl::Status status() const;
  int64_t committed_bytes() const { return committed_bytes_; }

  // Calls `done` once the records are safe, or with UNAVAILABLE; then they may or may not be there.
  void Append(std::vector<std::string> records, Done done);
  // For a record that nobody waits for. It is kept until it can be written.
  void Note(std::string record);

 private:
  using Clock = std::chrono::steady_clock;

  DecisionLog(Options options, std::unique_ptr<ChainWriter> chain);
  void WriteUntilStopped();
  absl::Status Write(const std::vector<std::string>& notes,
                     const std::vector<std::string>& records);
  absl::Status RemoveOldFiles();
  void LogDigest() const;
  void ReleaseCalls(const absl::Status& outcome);

  const Options options_;
  std::atomic<int64_t> committed_bytes_ = 0;

  // For the writing thread alone.
  std::unique_ptr<ChainWriter> chain_;         // Null after a failure.
  std::deque<std::filesystem::path> expired_;  // Files still to be removed.
  Clock::time_point next_search_;

  mutable Mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::string> notes_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::string> records_ ABSL_GUARDED_BY(mutex_);
  std::vector<Done> waiting_ ABSL_GUARDED_BY(mutex_);     // For records_.
  std::vector<Done> committing_ ABSL_GUARDED_BY(mutex_);  // For those being written.
  Clock::time_point writing_since_ ABSL_GUARDED_BY(mutex_) = Clock::time_point::max();
  bool is_failing_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::jthread watcher_;
  std::jthread writer_;
};

}  // namespace understory
