// Bounds what the server has taken on, by estimated work, by bytes and by calls, and shares it out.
//
// Quick requests and bulk ones have an allowance each, so that bulk work never makes the server
// turn away a one-row call. Streams may use only a part of the quick one, for the same reason.
//
// An allowance is *full* for a connection that holds three times as much as is free. So one
// connection gets three quarters of it, two get three sevenths each, and something is left for a
// newcomer. This is the dynamic threshold by which switches share their buffers among ports.
//
// A full allowance takes no new call, and its streams stop reading. A request that was already on
// its way is still taken, up to a ceiling that is never passed.
//
// A call is *stalled* while it waits for its client to send or to read. When room is needed, the
// call that has been stalled longest is ended, unless its connection holds less than the needy one.
#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <memory>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "models/base/mutex.h"
#include "server/calls/caller.h"

namespace understory {

// Safe to use concurrently. It must outlive its tickets. Refusals are made by Overloaded.
class Admission {
 public:
  enum class Kind : uint8_t { kQuick, kBulk };

  struct Load {
    bool operator==(const Load&) const = default;

    int64_t nanoseconds = 0;
    int64_t bytes = 0;
    int64_t calls = 0;
  };

  // Bulk requests may hold this many times the work of quick ones.
  static constexpr int64_t kBulkFactor = 50;

  struct Options {
    // The work that quick requests may hold, the bytes of each kind, and the calls in all.
    Load limit;
    int64_t bulk_overshoot = 0;  // How far the ceiling on bulk bytes is above their limit.
    int threads = 1;             // That do the work.
    absl::Duration patience = absl::Seconds(1);  // No call that has stalled for less is ended.
    std::function<void(const Caller&)> on_stalled_call_ended = [](const Caller&) {};
  };

  // One call, as the holder of tickets.
  class Holder {
   public:
    Holder(Caller given, bool is_stream) : caller(std::move(given)), streams(is_stream) {}

    // A stall is timed from the first of any run of calls with `true`.
    void SetStalled(bool stalled);
    bool was_ended() const { return ended_; }

    const Caller caller;
    const bool streams;
    std::atomic<bool> has_prepared_memory = false;  // Such as a background, or a fit's counts.

   private:
    friend class Admission;

    std::atomic<Mutex::Time> stalled_since_ = Mutex::Time::max();
    std::atomic<bool> ended_ = false;
    std::array<Load, 2> held_;  // By kind. Guarded by the admission's mutex.
  };
  using HolderPtr = std::shared_ptr<Holder>;

  // Holds a load until it is destroyed.
  class Ticket {
   public:
    Ticket() = default;
    Ticket(Ticket&& other) noexcept { *this = std::move(other); }
    Ticket& operator=(Ticket&& other) noexcept {
      std::swap(owner_, other.owner_);
      std::swap(holder_, other.holder_);
      std::swap(kind_, other.kind_);
      std::swap(load_, other.load_);
      return *this;
    }
    ~Ticket() {
      if (owner_ != nullptr) owner_->Release(*this);
    }

   private:
    friend class Admission;

    Admission* owner_ = nullptr;
    HolderPtr holder_;
    Kind kind_ = Kind::kQuick;
    Load load_;
  };

  explicit Admission(Options options) : options_(std::move(options)) {}

  // Counts the call as open. It may end stalled calls, so hold no lock.
  absl::StatusOr<Ticket> Open(const HolderPtr& holder);

  // For work that may outlast an open call. The call counts as open until both tickets have ended.
  Ticket KeepOpen(const HolderPtr& holder);

  // Makes the ticket one for `bytes` of that kind, or leaves it as it is and refuses. A new call
  // is refused if a kind that it enters is full. RESOURCE_EXHAUSTED if the bytes can never fit.
  // It may end stalled calls, so hold no lock.
  absl::Status Resize(Ticket& ticket, const HolderPtr& holder, Kind kind, int64_t bytes,
                      bool is_new_call);

  // Always succeeds. One job counts for an eighth of its allowance at most: jobs take turns, so a
  // long one delays the others no more than a short one does.
  Ticket Take(const HolderPtr& holder, Kind kind, Load load);

  bool IsFull(const Holder& holder, Kind kind) const;
  // Whether this many bulk bytes leave no room for a new call, even on an idle server.
  bool FillsQueue(int64_t bytes) const;
  Load held(Kind kind) const;
  const Load& limit() const { return options_.limit; }

  // If the allowance is full, returns true and later calls `wake` with a ticket for `bytes`.
  // Waiters are woken in order, as far as each has room. That happens on the thread that ends a
  // ticket, so `wake` must take no lock that such a thread may hold.
  using Wake = absl::AnyInvocable<void(Ticket) &&>;
  bool WaitIfFull(const HolderPtr& holder, Kind kind, int64_t bytes, Wake wake);

  // Call it every so often, since calls become stalled while nothing else happens.
  void MakeRoomForWaiters();
  // Ends the longest stalled of the calls that have prepared memory, if there is one.
  void FreePreparedMemory();

  // Waits until no call is open, and returns false if the time runs out first.
  bool AwaitNoCalls(absl::Duration timeout) const;

 private:
  using Measure = int64_t Load::*;
  using Loads = std::array<Load, 2>;  // By kind. Calls are counted under kQuick.

  struct Waiter {
    HolderPtr holder;
    Kind kind;
    int64_t bytes;
    Wake wake;
  };

  // Callbacks that run when it is destroyed. Declared before a lock, it runs them after that.
  struct Later;

  static bool IsOpen(const Holder& holder);
  int64_t Limit(const Holder& holder, Kind kind, Measure measure) const;
  int64_t ConnectionHolds(const Holder& holder, Kind kind, Measure measure) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Full(const Holder& holder, Kind kind, Measure measure) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Full(const Holder& holder, Kind kind) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return Full(holder, kind, &Load::nanoseconds) || Full(holder, kind, &Load::bytes);
  }
  // Ends stalled calls until the allowance is not full. Returns false if it still is.
  bool MakeRoom(const Holder& needy, Kind kind, Measure measure, Later& later)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // `is_candidate` is called under the lock. Returns false if there is none.
  bool EndLongestStalled(absl::FunctionRef<bool(const Holder&)> is_candidate, Later& later)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeWaiters(Later& later) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Ticket Issue(const HolderPtr& holder, Kind kind, const Load& load)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // `sign` is 1 or -1.
  void Count(Holder& holder, Kind kind, const Load& load, int sign)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CountShare(const Holder& holder, Kind kind, const Load& load, int sign)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Release(const Ticket& ticket);

  const Options options_;
  mutable Mutex mutex_;
  mutable std::condition_variable no_calls_;
  Loads held_ ABSL_GUARDED_BY(mutex_);
  // These two leave out the calls that were ended, whose room is as good as free.
  Loads shared_ ABSL_GUARDED_BY(mutex_);
  std::unordered_map<std::string, Loads> connections_ ABSL_GUARDED_BY(mutex_);
  std::unordered_set<HolderPtr> open_ ABSL_GUARDED_BY(mutex_);
  std::list<Waiter> waiters_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace understory
