#include "server/rpc/stream.h"

#include <utility>

#include "server/rpc/room.h"

namespace understory {
namespace {

constexpr size_t kMostChunks = 4;

template <typename Action>
void Unlocked(std::unique_lock<std::mutex>& lock, const Action& action) {
  lock.unlock();
  action();
  lock.lock();
}

}  // namespace

void Stream::Begin() { Advance(Lock(mutex_)); }

void Stream::RequestArrived(Call::Parse parse) {
  Lock lock(mutex_);
  if (closed_) return;
  accepting_ = true;
  absl::StatusOr<std::shared_ptr<const Query>> query;
  Unlocked(lock, [&] { query = call_.Accept(parse); });
  accepting_ = reading_ = false;
  if (query.ok()) {
    query_ = *std::move(query);
    next_row_ = 0;
  } else {
    last_read_ = query.status();
    reads_ended_ = true;
  }
  Advance(std::move(lock));
}

void Stream::RequestsEnded() {
  Lock lock(mutex_);
  reads_ended_ = true;
  Advance(std::move(lock));
}

void Stream::ReplyWritten(bool ok) {
  if (!ok) call_.Cancel();
  Lock lock(mutex_);
  writing_ = false;
  Advance(std::move(lock));
}

void Stream::Cancelled() {
  call_.Cancel();
  Advance(Lock(mutex_));
}

void Stream::Advance(Lock lock) {
  if (std::exchange(advancing_, true)) return;
  const std::shared_ptr<Stream> self = shared_from_this();  // Closing may release the transport's.
  while (!closed_ && Step(lock)) {
  }
  advancing_ = false;
  lock.unlock();
}

bool Stream::Step(Lock& lock) {
  const auto close = [&](const absl::Status& status) {
    if (writing_ || accepting_) return false;
    closed_ = true;
    call_.End(status);
    call_.Cancel();
    Unlocked(lock, [&] { Close(status); });
    return false;
  };
  if (call_.cancelled()) return close(absl::CancelledError("the call was cancelled"));
  if (!writing_ && !chunks_.empty() && chunks_.front()->ready) {
    const std::shared_ptr<Chunk> chunk = chunks_.front();
    if (!chunk->replies.ok()) return close(chunk->replies.status());
    const auto reply = std::move((*chunk->replies)[chunk->written++]);
    if (chunk->written == chunk->replies->size()) chunks_.pop_front();
    writing_ = true;
    Unlocked(lock, [&] { Write(*reply); });
    return true;
  }
  if (query_ != nullptr) {
    // A row that is cut by outputs is a chunk of many replies.
    const bool is_large = query_->room.outputs < query_->model->plan->outputs();
    if (chunks_.size() >= (is_large ? 1 : kMostChunks)) return false;
    StartChunk(lock);
    return true;
  }
  if (reads_ended_) return chunks_.empty() && close(last_read_);
  if (std::exchange(reading_, true)) return false;
  Unlocked(lock, [&] { Read(); });
  return true;
}

void Stream::StartChunk(Lock& lock) {
  const std::shared_ptr<const Query> query = query_;
  const int64_t first = next_row_;
  const int64_t count = RowsInReply(*query, first);
  next_row_ += count;
  if (next_row_ == query->rows.count) query_ = nullptr;
  const std::shared_ptr<Chunk> chunk = chunks_.emplace_back(std::make_shared<Chunk>());
  Unlocked(lock, [&] {
    call_.Start(query, first, count,
                [self = shared_from_this(), chunk](absl::StatusOr<Replies> replies) {
                  Lock done(self->mutex_);
                  chunk->replies = std::move(replies);
                  chunk->ready = true;
                  self->Advance(std::move(done));
                });
  });
}

}  // namespace understory
