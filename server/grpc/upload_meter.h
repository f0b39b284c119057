// Closes a connection whose uploads would fill gRPC's buffers, before they do.
//
// gRPC receives a message whole, however large, before it checks its size or shows it to us. Its
// one guard is a quota for all connections together, and when that is reached it refuses everyone's
// new calls and resets streams at random. So this counts what gRPC holds for each connection.
//
// Without TLS the count is exact: bytes read from a socket count until gRPC frees them. TLS frees
// them at once, for copies that cannot be watched, so there the count is an estimate: the bytes
// read, less those that have reached us as messages. Bytes that gRPC discards, as of a cancelled
// upload, never reach us, so an estimate that has stopped growing fades with time.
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
  struct Connection;

  // Past `limit` bytes in all, the connection that holds most is closed. `window` is what a client
  // may send on a stream that is not being read.
  UploadMeter(int64_t limit, int64_t window, bool has_tls, std::function<void()> on_close)
      : limit_(limit), window_(window), has_tls_(has_tls), on_close_(std::move(on_close)) {}

  int64_t window() const { return window_; }
  bool has_tls() const { return has_tls_; }

  // Builds a server whose connections are metered.
  std::unique_ptr<grpc::Server> BuildAndStart(grpc::ServerBuilder& builder);

  // These keep the estimates. `peer` is as gRPC names a call's. Call Fade once a second.
  void Taken(std::string_view peer, int64_t message_bytes);
  void StreamEnded(std::string_view peer) { Taken(peer, window_); }
  void Fade();

  // For the sockets. `bytes` may be negative.
  void Open(std::shared_ptr<Connection> connection);
  void Add(Connection& connection, int64_t bytes);
  bool Close(Connection& connection);  // False if it was closed already.

 private:
  void Count(Connection& connection, int64_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t limit_;
  const int64_t window_;
  const bool has_tls_;
  const std::function<void()> on_close_;
  Mutex mutex_;
  std::multimap<int, std::shared_ptr<Connection>> by_client_port_ ABSL_GUARDED_BY(mutex_);
  int64_t total_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace understory
