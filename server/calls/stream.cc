#include "server/calls/stream.h"

#include <utility>

namespace understory {

void Stream::Begin(const absl::Status& allowed) {
  EndInput(State::kIdle, allowed.ok() ? call_->Admit() : allowed);
}

void Stream::RequestArrived(int64_t bytes, Call::Parse parse) {
  {
    const MutexLock lock(mutex_);
    if (state_ == State::kClosed) return;
    state_ = State::kAccepting;
    room_ = {};  // The request claims its own.
    call_->SetStalled(false);
  }
  call_->Accept(bytes, parse, [self = shared_from_this()](const absl::Status& status) {
    self->EndInput(State::kIdle, status);
  });
}

void Stream::RequestsEnded() { EndInput(State::kDraining, absl::OkStatus()); }

void Stream::ReplyWritten(bool ok) {
  if (!ok) call_->Cancel();
  {
    const MutexLock lock(mutex_);
    writing_ = nullptr;
    call_->SetStalled(false);
  }
  Advance();
}

void Stream::Cancelled() {
  call_->Cancel();
  Advance();
}

void Stream::EndInput(State next, const absl::Status& status) {
  {
    const MutexLock lock(mutex_);
    room_ = {};
    input_error_ = status;
    if (state_ != State::kClosed) state_ = status.ok() ? next : State::kDraining;
  }
  Advance();
}

void Stream::Advance() {
  const std::shared_ptr<Stream> self = shared_from_this();  // Closing may release the transport's.
  const MutexLock lock(mutex_);
  if (std::exchange(advancing_, true)) return;
  while (Action action = NextAction()) {
    mutex_.Unlock();
    std::exchange(action, nullptr)();
    mutex_.Lock();
  }
  advancing_ = false;
  // Once it is closed, it lasts only until the client has taken its status.
  call_->SetStalled(writing_ != nullptr || state_ == State::kClosed ||
                    (state_ == State::kReading && pieces_.empty()));
}

Stream::Action Stream::NextAction() {
  if (state_ == State::kClosed) return nullptr;
  if (call_->cancelled()) return CloseWith(absl::CancelledError("the call was cancelled"));
  if (writing_ == nullptr && !pieces_.empty() && pieces_.front()->replies) return WriteNext();
  if (state_ == State::kAccepting) return nullptr;  // Another thread is using the call.
  if (call_->HasPiece()) {
    // Its request has claimed the room for one piece.
    const bool has_room = (pieces_.empty() && writing_ == nullptr) ||
                          (pieces_.size() < call_->MostPiecesAtOnce() && !call_->IsCrowded());
    return has_room ? StartComputing(&Call::StartPiece) : nullptr;
  }
  if (state_ == State::kIdle || state_ == State::kResumed) return ReadNext();
  if (state_ == State::kPaused || state_ == State::kReading || !pieces_.empty()) return nullptr;
  if (state_ == State::kConcluding || !input_error_.ok()) return CloseWith(input_error_);
  state_ = State::kConcluding;
  return StartComputing(&Call::Conclude);
}

Stream::Action Stream::ReadNext() {
  const auto resume = [weak = weak_from_this()](Admission::Ticket room) {
    const std::shared_ptr<Stream> self = weak.lock();
    if (self == nullptr) return;
    {
      const MutexLock lock(self->mutex_);
      if (self->state_ != State::kPaused) return;
      self->state_ = State::kResumed;
      self->room_ = std::move(room);
    }
    self->Advance();
  };
  // A stream that has waited reads at once, or new calls could keep the room from it for ever.
  state_ = state_ == State::kIdle && call_->MustWait(resume) ? State::kPaused : State::kReading;
  if (state_ == State::kPaused) return nullptr;
  return [this] { Read(); };
}

Stream::Action Stream::WriteNext() {
  const std::shared_ptr<Pending> piece = pieces_.front();
  absl::StatusOr<Replies>& replies = *piece->replies;
  if (!replies.ok()) return CloseWith(replies.status());
  Messages& messages = replies->messages;
  auto reply = messages.empty() ? nullptr : std::move(messages[piece->written++]);
  if (piece->written == messages.size()) pieces_.pop_front();
  writing_ = piece;
  return [this, reply = std::move(reply)] {
    if (reply == nullptr || Write(*reply)) ReplyWritten(true);
  };
}

Stream::Action Stream::StartComputing(void (Call::*compute)(Call::Done)) {
  Call::Done done =
      [self = shared_from_this(),
       piece = pieces_.emplace_back(std::make_shared<Pending>())](absl::StatusOr<Replies> replies) {
        {
          const MutexLock lock(self->mutex_);
          piece->replies = std::move(replies);
        }
        self->Advance();
      };
  return
      [this, compute, done = std::move(done)]() mutable { ((*call_).*compute)(std::move(done)); };
}

Stream::Action Stream::CloseWith(const absl::Status& status) {
  if (writing_ != nullptr || state_ == State::kAccepting) return nullptr;
  state_ = State::kClosed;
  return [this, status] {
    call_->End(status);
    call_->Cancel();
    Close(status);
  };
}

}  // namespace understory
