// The flow of a streaming call: when to read, to compute, to write and to finish.
//
// A few pieces are computed at once and written in order. No more start until one has been written,
// and nothing more is read until all of a request's pieces have started and the server has room. So
// a client that stops reading holds bounded memory, which Admission may take back by ending it.
//
// Writing goes on beside reading in every state but kClosed. The state changes as follows.
//
//   From         When                                  To
//   kIdle        the request's pieces have started     kReading, or kPaused if the server is full
//   kPaused      the server has room again             kResumed, and then kReading
//   kReading     a request arrives                     kAccepting
//   kReading     the client has no more                kDraining
//   kAccepting   the request is accepted, or refused   kIdle, or kDraining with that error
//   kDraining    every piece has been written          kConcluding, or kClosed with that error
//   kConcluding  the conclusion has been written       kClosed
//   any          it is cancelled, or a piece fails     kClosed, after any write or Accept
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

#include "models/base/mutex.h"
#include "server/calls/call.h"

namespace understory {

// A transport derives from this, is owned by a shared_ptr, and reports its events from any thread.
// It is asked for one read and one write at a time, never by two threads at once, and for nothing
// after Close.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  explicit Stream(std::unique_ptr<Call> call) : call_(std::move(call)) {}
  virtual ~Stream() = default;

  // Unless `allowed` is OK, it closes with that at once.
  void Begin(const absl::Status& allowed = absl::OkStatus());
  void RequestArrived(int64_t bytes, Call::Parse parse);
  void RequestsEnded();
  void ReplyWritten(bool ok);
  void Cancelled();

 protected:
  virtual void Read() = 0;
  // Returns true if it is done with the reply, and so will not call ReplyWritten.
  virtual bool Write(const google::protobuf::Message& reply) = 0;
  virtual void Close(const absl::Status& status) = 0;

  const Call& call() const { return *call_; }

 private:
  enum class State : uint8_t {
    kIdle,
    kPaused,
    kResumed,
    kReading,
    kAccepting,
    kDraining,
    kConcluding,
    kClosed
  };

  // The replies of one piece, which are unset until it has been computed.
  struct Pending {
    std::optional<absl::StatusOr<Replies>> replies;
    size_t written = 0;
  };

  // Something to ask of the call or the transport. It runs unlocked, since either may call back.
  using Action = absl::AnyInvocable<void() &&>;

  // Ends a read or an Accept. An error leads to kDraining, whatever `next` is.
  void EndInput(State next, const absl::Status& status);
  // Takes actions until there is none to take. If another thread is doing so, it leaves it to that.
  void Advance();

  // Each of these changes the state and returns what to do, or null if the stream must wait.
  Action NextAction() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Action ReadNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Action WriteNext() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Action StartComputing(void (Call::*compute)(Call::Done)) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Action CloseWith(const absl::Status& status) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::unique_ptr<Call> call_;
  Mutex mutex_;
  State state_ ABSL_GUARDED_BY(mutex_) = State::kIdle;
  bool advancing_ ABSL_GUARDED_BY(mutex_) = false;  // Whether a thread is in Advance.
  std::deque<std::shared_ptr<Pending>> pieces_ ABSL_GUARDED_BY(mutex_);  // In the order of rows.
  // The piece whose reply is being written, if any. Its bytes count until the write has ended.
  std::shared_ptr<Pending> writing_ ABSL_GUARDED_BY(mutex_);
  // The room that ended a pause, which is held for the request that is read next.
  Admission::Ticket room_ ABSL_GUARDED_BY(mutex_);
  absl::Status input_error_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace understory
