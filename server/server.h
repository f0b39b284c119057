// A whole server: devices, repository, schedulers, gRPC services and metrics.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/engine.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace understory {

enum class DeviceChoice : uint8_t { kAuto, kCpu, kCuda };

struct ServerOptions {
  // A repository's folder; or, if `only_model` is set, the one model file or bundle to serve under
  // that name.
  std::filesystem::path models;
  std::string only_model;

  // HOST:PORT, where port 0 takes any free one. Empty opens no socket.
  std::string listen;
  std::string metrics;

  DeviceChoice device = DeviceChoice::kAuto;
  int threads = 0;  // 0 sizes the pool from the CPU quota.
  int max_request_bytes = 64 << 20;

  // The binary supplies the CUDA back end, so that tests can supply its host build.
  std::function<absl::StatusOr<Device>()> open_gpu;
  // Receives a line for each thing that an operator should know.
  std::function<void(const std::string&)> log = [](const std::string&) {};
};

class Server {
 public:
  // Returns once the models are loaded and the ports are open. Fails if no model loads.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options);

  // Gives the calls in flight five seconds to finish, and then cancels them.
  ~Server();

  // A channel that needs no socket. It buffers almost nothing, so read and write concurrently.
  std::shared_ptr<grpc::Channel> InProcessChannel() const;

  int port() const;
  int metrics_port() const;

 private:
  struct Parts;

  explicit Server(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace understory
