#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "models/base/status.h"
#include "server/scheduler/overload.h"

namespace understory {
namespace {

constexpr std::chrono::seconds kKeepMemoryFor(2);
constexpr size_t kMostPassedOver = 32;  // Jobs for other engines, in looking for ones to merge.

bool CanMerge(const Job& a, const Job& b) {
  return a.engine != nullptr && a.engine == b.engine && a.work == b.work;
}

bool IsCancelled(const Job& job) { return job.cancelled != nullptr && *job.cancelled; }

}  // namespace

Scheduler::Scheduler(int threads, Hooks hooks) : hooks_(std::move(hooks)) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { Serve(); });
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

bool Scheduler::Afford(Progress& progress, Worker& worker, int depth) {
  const int64_t need = progress.working_bytes;
  if (IsCancelled(progress.job)) {
    progress.status.Update(absl::CancelledError("the call was cancelled"));
  }
  if (need <= kKeptWorkingBytes || !progress.status.ok()) return true;
  // Later jobs must not keep the memory from the one that found it short.
  if (worker.is_short) return false;
  const int64_t more = std::max<int64_t>(need - worker.bytes[depth], 0);
  const absl::Status status = Claim(worker.memory, worker.memory.bytes() + more);
  if (status.ok()) {
    working_bytes_ += more;
    worker.bytes[depth] += more;
    worker.keep_until = Clock::time_point::max();
    return true;
  }
  if (working_bytes_ == 0 || need > worker.memory.limit()) {  // Waiting would not help.
    progress.status = At(status, "working memory");
    return true;
  }
  // An idle thread may hold enough.
  if (!std::exchange(progress.was_passed_over, true)) wake_.notify_all();
  worker.is_short = true;
  worker.keep_until = Clock::now();
  return false;
}

// Takes a turn of the first job that it can afford, and then others like it for as long as they fit
// in whole. Returns false if there is none.
bool Scheduler::TakeBatch(Queue& queue, Worker& worker, int depth, Batch& batch) {
  size_t first = 0;
  while (first < queue.size() && !Afford(*queue[first], worker, depth)) ++first;
  if (first == queue.size()) return false;
  int64_t room = queue[first]->job.turn_rows;
  const size_t end = first + (queue[first]->status.ok() ? kMostPassedOver : 0);
  for (size_t at = first; at < queue.size() && (at < end || batch.jobs.empty());) {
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
  return true;
}

void Scheduler::RunBatch(Batch& batch, Worker& worker) {
  const Job& first = batch.jobs[0]->job;
  const auto pause = [&] {
    if (!first.quick && quick_are_waiting_.load(std::memory_order_relaxed)) RunQuickJobs(worker);
    return !std::ranges::all_of(batch.jobs,
                                [](const auto& each) { return IsCancelled(each->job); });
  };
  const absl::Status status = batch.parts.empty() ? absl::OkStatus() : UnlessOutOfMemory([&] {
    return first.engine->Run(first.work, batch.parts, pause);
  });
  int64_t rows = 0;
  for (const Part& part : batch.parts) rows += part.count;
  if (hooks_.on_batch && rows > 0) hooks_.on_batch(rows);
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
void Scheduler::RunQuickJobs(Worker& worker) {
  Batch batch;
  {
    const MutexLock lock(mutex_);
    if (idle_ > 0 || !TakeBatch(quick_, worker, 1, batch)) return;
  }
  RunBatch(batch, worker);
}

bool Scheduler::AwaitBatch(Worker& worker, Batch& batch) {
  const bool holds_memory = worker.memory.bytes() > 0;
  const MutexLock lock(mutex_);
  for (bool in_time = true; in_time;) {
    worker.is_short &= holds_memory;
    for (const bool quick : {!worker.was_quick, worker.was_quick}) {
      if (!TakeBatch(quick ? quick_ : slow_, worker, 0, batch)) continue;
      worker.was_quick = quick;
      return true;
    }
    if (stopping_ && quick_.empty() && slow_.empty()) return false;
    ++idle_;
    in_time = mutex_.Wait(wake_, holds_memory ? worker.keep_until : Clock::time_point::max());
    --idle_;
  }
  return true;
}

void Scheduler::GiveBack(Worker& worker) {
  if (hooks_.release_memory) hooks_.release_memory();
  const MutexLock lock(mutex_);
  working_bytes_ -= worker.memory.bytes();
  worker = {Reservation(hooks_.working_memory)};
  wake_.notify_all();
}

void Scheduler::Serve() {
  Worker worker{Reservation(hooks_.working_memory)};
  for (Batch batch; AwaitBatch(worker, batch);) {
    if (!batch.jobs.empty()) RunBatch(batch, worker);
    if (worker.memory.bytes() == 0) continue;
    const Clock::time_point now = Clock::now();
    worker.keep_until = std::min(worker.keep_until, now + kKeepMemoryFor);
    if (now >= worker.keep_until) GiveBack(worker);
  }
  GiveBack(worker);
}

}  // namespace understory
