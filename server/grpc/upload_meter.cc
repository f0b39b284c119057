#include "server/grpc/upload_meter.h"

#include <grpc/event_engine/event_engine.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>

#include <algorithm>

#include "absl/strings/numbers.h"

namespace understory {
namespace {

namespace events = grpc_event_engine::experimental;
using events::EventEngine;
using OnStatus = absl::AnyInvocable<void(absl::Status)>;

constexpr int64_t kHeaderAllowanceBytes = 4 << 10;  // Generous, so that small calls never add up.
constexpr int64_t kFewBytes = 1 << 20;  // No connection is closed for holding so little.

class MeteredEndpoint final : public EventEngine::Endpoint {
 public:
  MeteredEndpoint(std::unique_ptr<Endpoint> inner, std::shared_ptr<EventEngine> engine,
                  std::shared_ptr<UploadMeter> meter)
      : inner_(std::move(inner)), engine_(std::move(engine)), meter_(std::move(meter)) {}
  ~MeteredEndpoint() override { meter_->Add(port_, INT64_MIN); }

  bool Read(OnStatus on_read, events::SliceBuffer* buffer, ReadArgs args) override {
    if (meter_->MustClose(port_)) {
      engine_->Run([on_read = std::move(on_read)]() mutable {
        on_read(absl::UnavailableError("too much was uploaded at once"));
      });
      return false;
    }
    auto count_first = [meter = meter_, port = port_, buffer,
                        on_read = std::move(on_read)](absl::Status status) mutable {
      if (status.ok()) meter->Add(port, buffer->Length());
      on_read(std::move(status));
    };
    const bool is_done = inner_->Read(std::move(count_first), buffer, std::move(args));
    if (is_done) meter_->Add(port_, buffer->Length());
    return is_done;
  }

  bool Write(OnStatus on_written, events::SliceBuffer* data, WriteArgs args) override {
    return inner_->Write(std::move(on_written), data, std::move(args));
  }
  const EventEngine::ResolvedAddress& GetPeerAddress() const override {
    return inner_->GetPeerAddress();
  }
  const EventEngine::ResolvedAddress& GetLocalAddress() const override {
    return inner_->GetLocalAddress();
  }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override {
    return inner_->GetTelemetryInfo();
  }

 private:
  const std::unique_ptr<Endpoint> inner_;
  const std::shared_ptr<EventEngine> engine_;
  const std::shared_ptr<UploadMeter> meter_;
  // An IPv6 address has its port in the same place.
  const int port_ =
      ntohs(reinterpret_cast<const sockaddr_in*>(GetPeerAddress().address())->sin_port);
};

// gRPC's own engine, but that it meters the connections that its listeners accept.
class MeteringEngine final : public EventEngine {
 public:
  MeteringEngine(std::shared_ptr<EventEngine> inner, std::shared_ptr<UploadMeter> meter)
      : inner_(std::move(inner)), meter_(std::move(meter)) {}

  absl::StatusOr<std::unique_ptr<Listener>> CreateListener(
      Listener::AcceptCallback on_accept, OnStatus on_shutdown,
      const events::EndpointConfig& config,
      std::unique_ptr<events::MemoryAllocatorFactory> allocators) override {
    auto meter_first = [engine = inner_, meter = meter_, on_accept = std::move(on_accept)](
                           std::unique_ptr<Endpoint> socket,
                           events::MemoryAllocator allocator) mutable {
      if (socket->GetPeerAddress().address()->sa_family != AF_UNIX) {
        socket = std::make_unique<MeteredEndpoint>(std::move(socket), engine, meter);
      }
      on_accept(std::move(socket), std::move(allocator));
    };
    return inner_->CreateListener(std::move(meter_first), std::move(on_shutdown), config,
                                  std::move(allocators));
  }

  ConnectionHandle Connect(OnConnectCallback on_connect, const ResolvedAddress& address,
                           const events::EndpointConfig& config, events::MemoryAllocator allocator,
                           Duration timeout) override {
    return inner_->Connect(std::move(on_connect), address, config, std::move(allocator), timeout);
  }
  bool CancelConnect(ConnectionHandle handle) override { return inner_->CancelConnect(handle); }
  bool IsWorkerThread() override { return inner_->IsWorkerThread(); }
  absl::StatusOr<std::unique_ptr<DNSResolver>> GetDNSResolver(
      const DNSResolver::ResolverOptions& options) override {
    return inner_->GetDNSResolver(options);
  }
  void Run(Closure* closure) override { inner_->Run(closure); }
  void Run(absl::AnyInvocable<void()> closure) override { inner_->Run(std::move(closure)); }
  TaskHandle RunAfter(Duration when, Closure* closure) override {
    return inner_->RunAfter(when, closure);
  }
  TaskHandle RunAfter(Duration when, absl::AnyInvocable<void()> closure) override {
    return inner_->RunAfter(when, std::move(closure));
  }
  bool Cancel(TaskHandle handle) override { return inner_->Cancel(handle); }

 private:
  const std::shared_ptr<EventEngine> inner_;
  const std::shared_ptr<UploadMeter> meter_;
};

}  // namespace

std::unique_ptr<grpc::Server> UploadMeter::BuildAndStart(grpc::ServerBuilder& builder) {
  // A server keeps the engine that was the default when it was built.
  const std::shared_ptr<EventEngine> usual = events::GetDefaultEventEngine();
  events::SetDefaultEventEngine(std::make_shared<MeteringEngine>(usual, shared_from_this()));
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  events::SetDefaultEventEngine(usual);
  return server;
}

void UploadMeter::Taken(std::string_view connection, int64_t message_bytes) {
  int port = 0;
  if (!absl::SimpleAtoi(connection.substr(connection.rfind(':') + 1), &port)) return;
  Add(port, -(message_bytes + message_bytes / 32 + kHeaderAllowanceBytes));
}

void UploadMeter::Add(int port, int64_t bytes) {
  const MutexLock lock(mutex_);
  int64_t& held = held_[port];
  bytes = std::max(bytes, -held);
  total_ += bytes;
  held += bytes;
  if (held == 0) held_.erase(port);
}

void UploadMeter::Fade() {
  const MutexLock lock(mutex_);
  total_ = 0;
  for (auto& [port, held] : held_) total_ += held = held / 10 * 9;
  std::erase_if(held_, [](const auto& entry) { return entry.second == 0; });
}

bool UploadMeter::MustClose(int port) {
  {
    const MutexLock lock(mutex_);
    if (total_ <= limit_ || !held_.contains(port) || held_[port] <= kFewBytes) return false;
    const int64_t own = held_[port];
    int64_t above_own = 0;
    for (const auto& [other, held] : held_) above_own += held > kFewBytes ? held - own : 0;
    if (above_own > 0) return false;  // It holds less than the mean of those that hold much.
    total_ -= own;
    held_.erase(port);
  }
  on_close_();
  return true;
}

}  // namespace understory
