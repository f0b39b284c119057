#include "server/calls/admission.h"

#include <algorithm>
#include <vector>

namespace understory {

Admission::Ticket Admission::Take(Kind kind, Load load) {
  load.nanoseconds = std::min(load.nanoseconds, WorkLimit(kind) / 8);
  const MutexLock lock(mutex_);
  return TakeLocked(kind, load);
}

Admission::Ticket Admission::TakeLocked(Kind kind, const Load& load) {
  Ticket ticket;
  ticket.owner_ = this;
  ticket.kind_ = kind;
  ticket.load_ = load;
  Load& held = allowances_[static_cast<int>(kind)].held;
  held = {held.nanoseconds + load.nanoseconds, held.bytes + load.bytes, held.calls + load.calls};
  return ticket;
}

void Admission::Release(Kind kind, const Load& load) {
  std::vector<std::pair<Wake, Ticket>> woken;
  {
    const MutexLock lock(mutex_);
    auto& [held, waiting] = allowances_[static_cast<int>(kind)];
    held = {held.nanoseconds - load.nanoseconds, held.bytes - load.bytes, held.calls - load.calls};
    for (; !waiting.empty() && !Full(kind); waiting.pop_front()) {
      woken.emplace_back(std::move(waiting.front().second),
                         TakeLocked(kind, {.bytes = waiting.front().first}));
    }
    if (Calls() == 0) no_calls_.notify_all();
  }
  for (auto& [wake, ticket] : woken) std::move(wake)(std::move(ticket));
}

bool Admission::IsFull(Kind kind) const {
  const MutexLock lock(mutex_);
  return Full(kind);
}

bool Admission::HasTooManyCalls() const {
  const MutexLock lock(mutex_);
  return Calls() >= limit_.calls;
}

Admission::Load Admission::held(Kind kind) const {
  const MutexLock lock(mutex_);
  return Held(kind);
}

bool Admission::WaitIfFull(Kind kind, int64_t bytes, Wake wake) {
  const MutexLock lock(mutex_);
  if (!Full(kind)) return false;
  allowances_[static_cast<int>(kind)].waiting.emplace_back(bytes, std::move(wake));
  return true;
}

bool Admission::AwaitNoCalls(absl::Duration timeout) const {
  const Mutex::Time deadline =
      std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(timeout);
  const MutexLock lock(mutex_);
  while (Calls() > 0 && mutex_.Wait(no_calls_, deadline)) {
  }
  return Calls() == 0;
}

}  // namespace understory
