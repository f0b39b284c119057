// A thread for work that can take seconds, such as preparing a background, a fit or a load.
//
// The shortest task goes first, and a long one lets far shorter ones run inside it. So a task waits
// only for others of about its own length.
#pragma once

#include <condition_variable>
#include <map>
#include <string>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "models/base/mutex.h"

namespace understory {

class TaskThread {
 public:
  using Task = absl::AnyInvocable<void() &&>;

  // With `yields`, it gives way to the process's other threads whenever those want a core.
  explicit TaskThread(bool yields = false);
  // Finishes every task that was posted.
  ~TaskThread();

  // Safe to call concurrently. `length` is in any unit. It is multiplied by the number of tasks
  // that `owner` then has, so that one owner's backlog does not hold up another's task.
  void Post(Task task, double length = 0, const std::string& owner = "");

  // For a task to call at short intervals. Runs a waiting task of under half its length, if any.
  void RunShorter();

 private:
  void RunFirst() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  std::condition_variable posted_;
  // By length, each with its owner. Those of equal length are in the order of posting.
  std::multimap<double, std::pair<std::string, Task>> waiting_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, int> tasks_by_owner_ ABSL_GUARDED_BY(mutex_);
  double running_length_ ABSL_GUARDED_BY(mutex_) = 0;  // Of the innermost task.
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace understory
