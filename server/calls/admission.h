// Bounds what the server has taken on, by estimated work and by bytes.
//
// Quick requests and bulk ones have an allowance each, so that bulk work never makes the server
// turn away a one-row call. Nothing is refused while its allowance has any room, so no request is
// too large for an idle server.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "models/base/mutex.h"

namespace understory {

// Safe to use concurrently. It must outlive its tickets.
class Admission {
 public:
  enum class Kind : uint8_t { kQuick, kBulk };

  struct Load {
    int64_t nanoseconds = 0;
    int64_t bytes = 0;
    int64_t calls = 0;
  };

  // Holds a load until it is destroyed.
  class Ticket {
   public:
    Ticket() = default;
    Ticket(Ticket&& other) noexcept { *this = std::move(other); }
    Ticket& operator=(Ticket&& other) noexcept {
      std::swap(owner_, other.owner_);
      std::swap(kind_, other.kind_);
      std::swap(load_, other.load_);
      return *this;
    }
    ~Ticket() {
      if (owner_ != nullptr) owner_->Release(kind_, load_);
    }

   private:
    friend class Admission;

    Admission* owner_ = nullptr;
    Kind kind_ = Kind::kQuick;
    Load load_;
  };

  // Bulk requests may hold this many times the work of quick ones.
  static constexpr int64_t kBulkFactor = 50;

  // `limit` gives the work that quick requests may hold, the bytes that each kind may hold, and
  // the calls that may be open in all.
  explicit Admission(Load limit) : limit_(limit) {}

  // Always succeeds. One job counts for an eighth of its allowance at most: jobs take turns, so a
  // long one delays the others no more than a short one does.
  Ticket Take(Kind kind, Load load);

  bool IsFull(Kind kind) const;
  bool HasTooManyCalls() const;
  Load held(Kind kind) const;
  const Load& limit() const { return limit_; }

  // If the allowance is full, returns true and later calls `wake` with a ticket for `bytes`.
  // Waiters are woken in order, and only as many as there is room for. That happens on the thread
  // that ends a ticket, so `wake` must take no lock that such a thread may hold.
  using Wake = absl::AnyInvocable<void(Ticket) &&>;
  bool WaitIfFull(Kind kind, int64_t bytes, Wake wake);

  // Waits until no call is open, and returns false if the time runs out first.
  bool AwaitNoCalls(absl::Duration timeout) const;

 private:
  struct Allowance {
    Load held;
    std::deque<std::pair<int64_t, Wake>> waiting;
  };

  int64_t WorkLimit(Kind kind) const {
    return limit_.nanoseconds * (kind == Kind::kBulk ? kBulkFactor : 1);
  }
  const Load& Held(Kind kind) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return allowances_[static_cast<int>(kind)].held;
  }
  int64_t Calls() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return Held(Kind::kQuick).calls + Held(Kind::kBulk).calls;
  }
  bool Full(Kind kind) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return Held(kind).nanoseconds >= WorkLimit(kind) || Held(kind).bytes >= limit_.bytes;
  }
  Ticket TakeLocked(Kind kind, const Load& load) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Release(Kind kind, const Load& load);

  const Load limit_;
  mutable Mutex mutex_;
  mutable std::condition_variable no_calls_;
  Allowance allowances_[2] ABSL_GUARDED_BY(mutex_);
};

}  // namespace understory
