// The server's gRPC ports, their limits and their health service.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "models/base/mutex.h"
#include "server/grpc/upload_meter.h"
#include "server/memory_plan.h"

namespace grpc {
class CallbackGenericService;
class Channel;
class Server;
class ServerCredentials;
class Service;
}  // namespace grpc

namespace understory {

// Whether nothing but this machine can reach HOST:PORT.
bool IsLoopback(std::string_view address);

// Keeps a reference to the options. The setters are safe to call concurrently.
class Listeners {
 public:
  Listeners(const ServerOptions& options, const MemoryPlan& memory);
  ~Listeners();

  // Opens the health-only port if there is one: live, and not ready. `tls` may be null.
  absl::Status Prepare(std::shared_ptr<grpc::ServerCredentials> tls);
  // Opens the main port, and becomes ready if it can answer.
  absl::Status Open(std::span<const std::unique_ptr<grpc::Service>> services, UploadMeter& uploads);

  // Says whether the server has what it needs to answer calls. Returns true if that has changed.
  bool SetCanAnswer(bool can_answer);
  // Neither of these can be undone. The first fails readiness checks, and the second liveness too.
  void SetUnready();
  void SetDead();
  bool is_live() const { return live_; }
  bool is_ready() const { return live_ && open_ && can_answer_; }

  // Takes no more calls, and returns when all have ended or the drain's time is up. `await_idle`
  // returns when those that do work have ended, or when the time that it is given has passed.
  void Drain(absl::FunctionRef<void(absl::Duration)> await_idle);

  std::shared_ptr<grpc::Channel> InProcessChannel() const;
  int port() const { return port_; }
  int health_port() const { return health_port_; }

 private:
  void PublishHealth() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ServerOptions& options_;
  const MemoryPlan memory_;
  std::shared_ptr<grpc::ServerCredentials> credentials_;
  // Orders announcements of health, and the opening of the ports that they go to.
  Mutex mutex_;
  std::atomic<bool> live_ = true;
  std::atomic<bool> open_ = false;
  std::atomic<bool> can_answer_ = true;
  std::unique_ptr<grpc::CallbackGenericService> nothing_;
  std::unique_ptr<grpc::Server> health_;
  std::unique_ptr<grpc::Server> main_;
  int port_ = 0;
  int health_port_ = 0;
};

}  // namespace understory
