// Closes a connection whose uploads would fill gRPC's buffers, before they do.
//
// gRPC receives a message whole, however large, before it checks its size or shows it to us. Its
// one guard is a quota for all connections together, and when that is reached it refuses everyone's
// new calls and resets streams at random. So this estimates what gRPC holds for each connection:
// the bytes read from its socket, less those that have reached us as messages.
//
// Bytes that gRPC discards, as of a cancelled upload, never reach us. So estimates fade with time.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string_view>

#include "models/base/mutex.h"

namespace grpc {
class Server;
class ServerBuilder;
}  // namespace grpc

namespace understory {

// Safe to use concurrently. It must be owned by a shared_ptr, since sockets may outlast a server.
class UploadMeter : public std::enable_shared_from_this<UploadMeter> {
 public:
  // Past `limit` bytes in all, a connection that holds more than most is closed when it sends more.
  // `window` is what a client may send on a stream that is not being read.
  UploadMeter(int64_t limit, int64_t window, std::function<void()> on_close)
      : limit_(limit), window_(window), on_close_(std::move(on_close)) {}

  int64_t window() const { return window_; }

  // Builds a server whose connections are metered.
  std::unique_ptr<grpc::Server> BuildAndStart(grpc::ServerBuilder& builder);

  // `connection` is as gRPC names a call's peer.
  void Taken(std::string_view connection, int64_t message_bytes);
  void StreamEnded(std::string_view connection) { Taken(connection, window_); }

  // Shrinks every estimate by a tenth. Call it once a second.
  void Fade();

  // For the sockets, which are known by the client's port. The few that share one share a count.
  void Add(int port, int64_t bytes);
  bool MustClose(int port);

 private:
  const int64_t limit_;
  const int64_t window_;
  const std::function<void()> on_close_;
  Mutex mutex_;
  std::map<int, int64_t> held_ ABSL_GUARDED_BY(mutex_);
  int64_t total_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace understory
