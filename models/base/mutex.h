// A mutex whose use Clang checks. Mark each field that it protects with ABSL_GUARDED_BY, and each
// function that must be called under it with ABSL_EXCLUSIVE_LOCKS_REQUIRED.
//
// It wraps std::mutex because ThreadSanitizer cannot see into the prebuilt absl::Mutex.
#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>

#include "absl/base/thread_annotations.h"

namespace understory {

class ABSL_LOCKABLE Mutex {
 public:
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() { mutex_.lock(); }
  void Unlock() ABSL_UNLOCK_FUNCTION() { mutex_.unlock(); }

  // Sleeps, unlocked, until `changed` is notified. It may wake early, so call it in a loop. Returns
  // false once the deadline has passed.
  using Time = std::chrono::steady_clock::time_point;
  bool Wait(std::condition_variable& changed, Time deadline = Time::max())
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(this) {
    std::unique_lock lock(mutex_, std::adopt_lock);
    // wait_until would overflow on the latest time, and return at once.
    const bool is_endless = deadline == Time::max();
    if (is_endless) changed.wait(lock);  // NOLINT(bugprone-spuriously-wake-up-functions)
    const bool in_time =
        is_endless || changed.wait_until(lock, deadline) != std::cv_status::timeout;
    static_cast<void>(lock.release());
    return in_time;
  }

 private:
  std::mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) {
    mutex_.Lock();
  }
  MutexLock(const MutexLock&) = delete;
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.Unlock(); }

 private:
  Mutex& mutex_;
};

}  // namespace understory
