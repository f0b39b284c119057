#include "server/calls/admission.h"

#include <algorithm>
#include <set>
#include <vector>

#include "server/scheduler/overload.h"

namespace understory {
namespace {

using Load = Admission::Load;
using enum Admission::Kind;

constexpr int64_t kHeldPerFree = 3;

int IndexOf(Admission::Kind kind) { return static_cast<int>(kind); }

void Add(Load& to, const Load& load, int sign) {
  to = {to.nanoseconds + sign * load.nanoseconds, to.bytes + sign * load.bytes,
        to.calls + sign * load.calls};
}

}  // namespace

struct Admission::Later {
  ~Later() {
    for (auto& callback : callbacks) std::move(callback)();
  }

  std::vector<absl::AnyInvocable<void() &&>> callbacks;
};

void Admission::Holder::SetStalled(bool stalled) {
  if (!stalled) stalled_since_ = Mutex::Time::max();
  if (stalled && stalled_since_.load() == Mutex::Time::max()) {
    stalled_since_ = Mutex::Time::clock::now();
  }
}

bool Admission::IsOpen(const Holder& holder) { return holder.held_[IndexOf(kQuick)].calls > 0; }

int64_t Admission::Limit(const Holder& holder, Kind kind, Measure measure) const {
  const int64_t whole = options_.limit.*measure;
  if (measure == &Load::calls) return whole;
  if (kind == kBulk) return measure == &Load::bytes ? whole : whole * kBulkFactor;
  // The last quarter of the quick bytes is for requests that are already on their way.
  return holder.streams ? whole / 2 : measure == &Load::bytes ? whole / 4 * 3 : whole;
}

int64_t Admission::ConnectionHolds(const Holder& holder, Kind kind, Measure measure) const {
  const auto found = connections_.find(holder.caller.connection);
  return found == connections_.end() ? 0 : found->second[IndexOf(kind)].*measure;
}

bool Admission::Full(const Holder& holder, Kind kind, Measure measure) const {
  const int64_t all = shared_[IndexOf(kind)].*measure;
  const int64_t ceiling = kHeldPerFree * (Limit(holder, kind, measure) - all);
  return all >= ceiling && ConnectionHolds(holder, kind, measure) >= ceiling;
}

void Admission::CountShare(const Holder& holder, Kind kind, const Load& load, int sign) {
  Add(shared_[IndexOf(kind)], load, sign);
  const auto connection = connections_.try_emplace(holder.caller.connection).first;
  Add(connection->second[IndexOf(kind)], load, sign);
  if (connection->second == Loads()) connections_.erase(connection);
}

void Admission::Count(Holder& holder, Kind kind, const Load& load, int sign) {
  Add(holder.held_[IndexOf(kind)], load, sign);
  Add(held_[IndexOf(kind)], load, sign);
  if (!holder.ended_) CountShare(holder, kind, load, sign);
}

Admission::Ticket Admission::Issue(const HolderPtr& holder, Kind kind, const Load& load) {
  Ticket ticket;
  ticket.owner_ = this;
  ticket.holder_ = holder;
  ticket.kind_ = kind;
  ticket.load_ = load;
  Count(*holder, kind, load, 1);
  return ticket;
}

bool Admission::EndLongestStalled(absl::FunctionRef<bool(const Holder&)> is_candidate,
                                  Later& later) {
  Mutex::Time earliest = Mutex::Time::clock::now() - absl::ToChronoNanoseconds(options_.patience);
  HolderPtr longest;
  for (const HolderPtr& holder : open_) {
    const Mutex::Time since = holder->stalled_since_;
    if (since > earliest || holder->ended_ || !is_candidate(*holder)) continue;
    earliest = since;
    longest = holder;
  }
  if (longest == nullptr) return false;
  longest->ended_ = true;
  for (const Kind kind : {kQuick, kBulk}) {
    CountShare(*longest, kind, longest->held_[IndexOf(kind)], -1);
  }
  later.callbacks.emplace_back([this, longest] {
    options_.on_stalled_call_ended(longest->caller);
    longest->caller.abort(absl::AbortedError(
        "the server needed room, and this call had stalled longest; read replies as they come, and "
        "close streams that are not in use"));
  });
  return true;
}

bool Admission::MakeRoom(const Holder& needy, Kind kind, Measure measure, Later& later) {
  const auto is_candidate = [&](const Holder& other) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return other.held_[IndexOf(kind)].*measure > 0 &&
           ConnectionHolds(other, kind, measure) >= ConnectionHolds(needy, kind, measure);
  };
  while (Full(needy, kind, measure)) {
    if (!EndLongestStalled(is_candidate, later)) return false;
  }
  return true;
}

void Admission::WakeWaiters(Later& later) {
  for (auto waiter = waiters_.begin(); waiter != waiters_.end();) {
    // A waiter whose call has ended needs no room, and must not be kept.
    const bool is_open = IsOpen(*waiter->holder);
    if (is_open && Full(*waiter->holder, waiter->kind)) {
      ++waiter;
      continue;
    }
    later.callbacks.emplace_back([wake = std::move(waiter->wake),
                                  room = Issue(waiter->holder, waiter->kind,
                                               {.bytes = is_open ? waiter->bytes : 0})]() mutable {
      std::move(wake)(std::move(room));
    });
    waiter = waiters_.erase(waiter);
  }
}

absl::StatusOr<Admission::Ticket> Admission::Open(const HolderPtr& holder) {
  Later later;
  const MutexLock lock(mutex_);
  if (!MakeRoom(*holder, kQuick, &Load::calls, later)) return Overloaded(options_.patience);
  open_.insert(holder);
  return Issue(holder, kQuick, {.calls = 1});
}

Admission::Ticket Admission::KeepOpen(const HolderPtr& holder) {
  return Take(holder, kQuick, {.calls = 1});
}

absl::Status Admission::Resize(Ticket& ticket, const HolderPtr& holder, Kind kind, int64_t bytes,
                               bool is_new_call) {
  const int64_t ceiling = Limit(*holder, kind, &Load::bytes) +
                          (kind == kBulk ? options_.bulk_overshoot : options_.limit.bytes / 4);
  if (bytes > ceiling) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the request and its answers need over ", ceiling >> 20,
                     " MiB of memory; send fewer rows at a time, and a batch in place of records"));
  }
  Later later;
  const MutexLock lock(mutex_);
  const bool enters = ticket.owner_ == nullptr || ticket.kind_ != kind;
  if (is_new_call && enters) {
    if (Full(*holder, kind, &Load::nanoseconds)) {
      // By then the work that is queued now should be done.
      return Overloaded(absl::Nanoseconds(options_.limit.nanoseconds) / options_.threads *
                        (kind == kBulk ? kBulkFactor : 2));
    }
    if (!MakeRoom(*holder, kind, &Load::bytes, later)) return Overloaded(options_.patience);
  }
  if (held_[IndexOf(kind)].bytes - (enters ? 0 : ticket.load_.bytes) + bytes > ceiling) {
    MakeRoom(*holder, kind, &Load::bytes, later);
    return Overloaded(options_.patience);
  }
  if (ticket.owner_ != nullptr) Count(*holder, ticket.kind_, ticket.load_, -1);
  ticket.owner_ = nullptr;
  ticket = Issue(holder, kind, {.bytes = bytes});
  return absl::OkStatus();
}

Admission::Ticket Admission::Take(const HolderPtr& holder, Kind kind, Load load) {
  load.nanoseconds = std::min(load.nanoseconds, Limit(*holder, kind, &Load::nanoseconds) / 8);
  const MutexLock lock(mutex_);
  return Issue(holder, kind, load);
}

void Admission::Release(const Ticket& ticket) {
  Later later;
  const MutexLock lock(mutex_);
  Count(*ticket.holder_, ticket.kind_, ticket.load_, -1);
  if (ticket.load_.calls > 0 && !IsOpen(*ticket.holder_)) open_.erase(ticket.holder_);
  WakeWaiters(later);
  if (open_.empty()) no_calls_.notify_all();
}

bool Admission::FillsQueue(int64_t bytes) const {
  return bytes >= kHeldPerFree * (options_.limit.bytes - bytes);
}

bool Admission::IsFull(const Holder& holder, Kind kind) const {
  const MutexLock lock(mutex_);
  return Full(holder, kind);
}

Load Admission::held(Kind kind) const {
  const MutexLock lock(mutex_);
  return held_[IndexOf(kind)];
}

bool Admission::WaitIfFull(const HolderPtr& holder, Kind kind, int64_t bytes, Wake wake) {
  const MutexLock lock(mutex_);
  if (!Full(*holder, kind)) return false;
  waiters_.push_back({holder, kind, bytes, std::move(wake)});
  return true;
}

void Admission::MakeRoomForWaiters() {
  Later later;
  const MutexLock lock(mutex_);
  std::set<std::pair<std::string_view, Kind>> tried;
  for (const Waiter& waiter : waiters_) {
    if (!tried.emplace(waiter.holder->caller.connection, waiter.kind).second) continue;
    MakeRoom(*waiter.holder, waiter.kind, &Load::bytes, later);
  }
  WakeWaiters(later);
}

void Admission::FreePreparedMemory() {
  Later later;
  const MutexLock lock(mutex_);
  EndLongestStalled([](const Holder& holder) { return holder.has_prepared_memory.load(); }, later);
}

bool Admission::AwaitNoCalls(absl::Duration timeout) const {
  const Mutex::Time deadline = Mutex::Time::clock::now() + absl::ToChronoNanoseconds(timeout);
  const MutexLock lock(mutex_);
  while (!open_.empty() && mutex_.Wait(no_calls_, deadline)) {
  }
  return open_.empty();
}

}  // namespace understory
