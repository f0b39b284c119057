#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "models/base/status.h"

namespace understory {
namespace {

bool CanMerge(const Job& a, const Job& b) { return a.engine == b.engine && a.work == b.work; }

absl::Status RunParts(const Job& job, std::span<const Part> parts) {
  if (parts.empty()) return absl::OkStatus();
  return UnlessOutOfMemory([&] { return job.engine->Run(job.work, parts); });
}

}  // namespace

Scheduler::Scheduler(int threads) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Serve(); });
}

Scheduler::~Scheduler() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  wake_.notify_all();
}

void Scheduler::Submit(Job job) {
  auto progress = std::make_shared<Progress>(Progress{std::move(job)});
  {
    const std::scoped_lock lock(mutex_);
    queue_.push_back(std::move(progress));
  }
  wake_.notify_one();
}

// Takes a slice of the first job, and then the jobs after it for as long as they fit in whole.
void Scheduler::TakeBatch(Batch& batch) {
  for (int64_t room = queue_.front()->job.slice_rows; !queue_.empty();) {
    Progress& next = *queue_.front();
    const Job& job = next.job;
    const int64_t left = job.part.count - next.started;
    if (!batch.jobs.empty() && (left > room || !CanMerge(job, batch.jobs[0]->job))) return;
    batch.jobs.push_back(std::move(queue_.front()));
    queue_.pop_front();
    ++next.running;
    if (job.cancelled != nullptr && *job.cancelled) {
      next.status.Update(absl::CancelledError("the call was cancelled"));
    }
    if (!next.status.ok()) {
      next.started = job.part.count;
      continue;
    }
    const int64_t take = std::min(left, room);
    batch.parts.push_back(job.part.Subpart(next.started, take));
    next.started += take;
    room -= take;
    if (take < left) {
      queue_.push_back(batch.jobs.back());
      return;
    }
  }
}

void Scheduler::Serve() {
  Batch batch;
  for (;;) {
    {
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
      if (queue_.empty()) return;
      TakeBatch(batch);
      if (!queue_.empty()) wake_.notify_one();
    }
    const absl::Status status = RunParts(batch.jobs[0]->job, batch.parts);
    for (const std::shared_ptr<Progress>& progress : batch.jobs) {
      std::unique_lock lock(mutex_);
      progress->status.Update(status);
      if (--progress->running > 0 || progress->started < progress->job.part.count) continue;
      lock.unlock();
      std::exchange(progress->job.done, nullptr)(progress->status);
    }
    batch.jobs.clear();
    batch.parts.clear();
  }
}

}  // namespace understory
