#include "server/scheduler/task_thread.h"

#include <sys/resource.h>

#include <utility>

namespace understory {

TaskThread::TaskThread(bool yields)
    : thread_([this, yields] {
        constexpr int kYieldingNiceness = 19;
        // On Linux this is the calling thread's priority alone.
        if (yields) setpriority(PRIO_PROCESS, 0, kYieldingNiceness);
        const MutexLock lock(mutex_);
        while (!stopping_ || !waiting_.empty()) {
          waiting_.empty() ? void(mutex_.Wait(posted_)) : RunFirst();
        }
      }) {}

TaskThread::~TaskThread() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  posted_.notify_one();
}

void TaskThread::Post(Task task, double length, const std::string& owner) {
  const MutexLock lock(mutex_);
  waiting_.emplace(length * ++tasks_by_owner_[owner], std::pair(owner, std::move(task)));
  posted_.notify_one();
}

void TaskThread::RunShorter() {
  const MutexLock lock(mutex_);
  if (!waiting_.empty() && waiting_.begin()->first < running_length_ / 2) RunFirst();
}

void TaskThread::RunFirst() {
  auto first = waiting_.extract(waiting_.begin());
  auto& [owner, task] = first.mapped();
  const double outer_length = std::exchange(running_length_, first.key());
  mutex_.Unlock();
  std::exchange(task, nullptr)();
  mutex_.Lock();
  running_length_ = outer_length;
  if (--tasks_by_owner_[owner] == 0) tasks_by_owner_.erase(owner);
}

}  // namespace understory
