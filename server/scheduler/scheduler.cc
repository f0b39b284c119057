#include "server/scheduler/scheduler.h"

#include <sys/resource.h>

#include <algorithm>
#include <utility>

#include "models/base/status.h"

namespace understory {
namespace {

constexpr int kYieldingNiceness = 19;
constexpr size_t kMostPassedOver = 32;  // Jobs for other engines, in looking for ones to merge.

bool CanMerge(const Job& a, const Job& b) {
  return a.engine != nullptr && a.engine == b.engine && a.work == b.work;
}

bool IsCancelled(const Job& job) { return job.cancelled != nullptr && *job.cancelled; }

}  // namespace

Scheduler::Scheduler(int threads, bool yields, std::function<void(int64_t)> on_batch)
    : on_batch_(std::move(on_batch)) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this, yields] {
      // On Linux this is the calling thread's priority alone.
      if (yields) setpriority(PRIO_PROCESS, 0, kYieldingNiceness);
      Serve();
    });
  }
}

Scheduler::~Scheduler() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  wake_.notify_all();
}

void Scheduler::Submit(Job job) {
  auto progress = std::make_shared<Progress>(Progress{std::move(job)});
  {
    const MutexLock lock(mutex_);
    (progress->job.quick ? quick_ : slow_).push_back(std::move(progress));
    quick_are_waiting_ = !quick_.empty();
  }
  wake_.notify_one();
}

void Scheduler::Post(absl::AnyInvocable<void() &&> task) {
  Submit({.done = [task = std::move(task)](const absl::Status&) mutable { std::move(task)(); }});
}

// Takes a turn of the first job, and then others like it for as long as they fit in whole.
void Scheduler::TakeBatch(Queue& queue, Batch& batch) {
  int64_t room = queue.front()->job.turn_rows;
  for (size_t at = 0; at < queue.size() && at < kMostPassedOver;) {
    Progress& next = *queue[at];
    const Job& job = next.job;
    const int64_t left = job.part.count - next.started;
    if (!batch.jobs.empty() && !CanMerge(job, batch.jobs[0]->job)) {
      ++at;
      continue;
    }
    if (!batch.jobs.empty() && left > room) break;
    batch.jobs.push_back(std::move(queue[at]));
    queue.erase(queue.begin() + at);
    ++next.running;
    if (next.started == 0) next.begun = Clock::now();
    if (IsCancelled(job)) next.status.Update(absl::CancelledError("the call was cancelled"));
    const int64_t take = next.status.ok() ? std::min(left, room) : 0;
    if (take > 0) batch.parts.push_back(job.part.Subpart(next.started, take));
    next.started += next.status.ok() ? take : left;
    room -= take;
    if (next.started < job.part.count) {
      queue.push_back(batch.jobs.back());
      break;
    }
  }
  quick_are_waiting_ = !quick_.empty();
  if (!quick_.empty() || !slow_.empty()) wake_.notify_one();
}

void Scheduler::RunBatch(Batch& batch) {
  const Job& first = batch.jobs[0]->job;
  const auto pause = [&] {
    if (!first.quick && quick_are_waiting_.load(std::memory_order_relaxed)) RunQuickJobs();
    return !std::ranges::all_of(batch.jobs,
                                [](const auto& each) { return IsCancelled(each->job); });
  };
  const absl::Status status = batch.parts.empty() ? absl::OkStatus() : UnlessOutOfMemory([&] {
    return first.engine->Run(first.work, batch.parts, pause);
  });
  int64_t rows = 0;
  for (const Part& part : batch.parts) rows += part.count;
  if (on_batch_ && rows > 0) on_batch_(rows);
  for (const std::shared_ptr<Progress>& progress : batch.jobs) {
    {
      const MutexLock lock(mutex_);
      progress->status.Update(status);
      if (--progress->running > 0 || progress->started < progress->job.part.count) continue;
    }
    if (Results* results = progress->job.part.results) {
      Timing& timing = results->timing;
      timing.queue = progress->begun - progress->submitted;
      // Several streams' copies may overlap.
      timing.compute = std::max(Clock::now() - progress->begun - timing.transfer, {});
    }
    std::exchange(progress->job.done, nullptr)(progress->status);
  }
  batch.jobs.clear();
  batch.parts.clear();
}

// One batch of them, so that the job that paused still gets on.
void Scheduler::RunQuickJobs() {
  Batch batch;
  {
    const MutexLock lock(mutex_);
    if (quick_.empty() || idle_ > 0) return;
    TakeBatch(quick_, batch);
  }
  RunBatch(batch);
}

void Scheduler::Serve() {
  Batch batch;
  for (bool was_quick = false;; RunBatch(batch)) {
    const MutexLock lock(mutex_);
    ++idle_;
    while (!stopping_ && quick_.empty() && slow_.empty()) mutex_.Wait(wake_);
    --idle_;
    if (quick_.empty() && slow_.empty()) return;
    was_quick = slow_.empty() || (!quick_.empty() && !was_quick);
    TakeBatch(was_quick ? quick_ : slow_, batch);
  }
}

}  // namespace understory
