// The flow of a streaming call: when to read, to compute, to write and to finish.
//
// A request's rows are cut into chunks of one reply each. A few chunks are computed at once and
// written in order. No more start until one has been written, and nothing more is read until all of
// a request's chunks have started, so a client that stops reading holds bounded memory.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>

#include "server/rpc/call.h"

namespace understory {

// A transport derives from this, is owned by a shared_ptr, and reports its events from any thread.
// It is asked for one read and one write at a time, never by two threads at once, and for nothing
// after Close.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  Stream(const Backend& backend, Task task, std::string_view method)
      : call_(backend, task, method) {}
  virtual ~Stream() = default;

  void Begin();
  void RequestArrived(Call::Parse parse);
  void RequestsEnded();
  void ReplyWritten(bool ok);
  void Cancelled();

 protected:
  virtual void Read() = 0;
  virtual void Write(const google::protobuf::Message& reply) = 0;
  virtual void Close(const absl::Status& status) = 0;

 private:
  struct Chunk {
    bool ready = false;
    absl::StatusOr<Replies> replies;
    size_t written = 0;
  };

  using Lock = std::unique_lock<std::mutex>;

  // Takes steps until none is left. Steps run unlocked, so only one thread takes them at a time.
  void Advance(Lock lock);
  bool Step(Lock& lock);
  void StartChunk(Lock& lock);

  Call call_;
  std::mutex mutex_;
  std::shared_ptr<const Query> query_;  // The request that is being cut.
  int64_t next_row_ = 0;
  std::deque<std::shared_ptr<Chunk>> chunks_;
  absl::Status last_read_;  // What to close with once the replies before it are out.
  bool advancing_ = false;
  bool reading_ = false;
  bool accepting_ = false;
  bool reads_ended_ = false;
  bool writing_ = false;
  bool closed_ = false;
};

}  // namespace understory
