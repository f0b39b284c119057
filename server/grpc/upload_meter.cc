#include "server/grpc/upload_meter.h"

#include <grpc/event_engine/event_engine.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/strings/numbers.h"

namespace understory {

namespace events = grpc_event_engine::experimental;
using events::EventEngine;

struct UploadMeter::Connection {
  const std::shared_ptr<UploadMeter> meter;
  const int port;
  // Null once it is closed. To destroy a socket fails the read and the write that wait on it.
  std::atomic<std::shared_ptr<EventEngine::Endpoint>> socket;
  // The meter's mutex guards the rest.
  bool is_open = true;
  int64_t held = 0;
  int64_t held_at_last_fade = 0;
};

namespace {

using OnStatus = absl::AnyInvocable<void(absl::Status)>;
using ConnectionPtr = std::shared_ptr<UploadMeter::Connection>;

constexpr int64_t kHeaderAllowanceBytes = 4 << 10;  // Generous, so that small calls never add up.
constexpr int64_t kFewBytes = 1 << 20;  // No connection is closed for holding so little.

// Counts bytes that were just read and, without TLS, has each slice take its own off when freed.
void CountRead(const ConnectionPtr& connection, events::SliceBuffer& buffer) {
  struct Watched {
    ConnectionPtr connection;
    events::Slice bytes;
  };
  const auto free = [](void* pointer) {
    const std::unique_ptr<Watched> watched(static_cast<Watched*>(pointer));
    watched->connection->meter->Add(*watched->connection, -std::ssize(watched->bytes));
  };
  connection->meter->Add(*connection, buffer.Length());
  if (connection->meter->has_tls()) return;
  for (size_t i = 0; i < buffer.Count(); ++i) {
    auto* watched = new Watched{connection, std::move(buffer.MutableSliceAt(i))};
    buffer.MutableSliceAt(i) = events::Slice(grpc_slice_new_with_user_data(
        const_cast<uint8_t*>(watched->bytes.data()), watched->bytes.size(), free, watched));
  }
}

class MeteredEndpoint final : public EventEngine::Endpoint {
 public:
  MeteredEndpoint(std::unique_ptr<Endpoint> socket, std::shared_ptr<EventEngine> engine,
                  const std::shared_ptr<UploadMeter>& meter)
      : engine_(std::move(engine)),
        peer_(socket->GetPeerAddress()),
        local_(socket->GetLocalAddress()),
        telemetry_(socket->GetTelemetryInfo()),
        // An IPv6 address has its port in the same place.
        connection_(new UploadMeter::Connection{
            meter, ntohs(reinterpret_cast<const sockaddr_in*>(peer_.address())->sin_port),
            std::shared_ptr<Endpoint>(std::move(socket))}) {
    meter->Open(connection_);
  }
  ~MeteredEndpoint() override { connection_->meter->Close(*connection_); }

  bool Read(OnStatus on_read, events::SliceBuffer* buffer, ReadArgs args) override {
    const std::shared_ptr<Endpoint> socket = connection_->socket;
    if (socket == nullptr) return Fail(std::move(on_read));
    auto count_first = [connection = connection_, buffer,
                        on_read = std::move(on_read)](absl::Status status) mutable {
      if (status.ok()) CountRead(connection, *buffer);
      on_read(std::move(status));
    };
    const bool is_done = socket->Read(std::move(count_first), buffer, std::move(args));
    if (is_done) CountRead(connection_, *buffer);
    return is_done;
  }

  bool Write(OnStatus on_written, events::SliceBuffer* data, WriteArgs args) override {
    const std::shared_ptr<Endpoint> socket = connection_->socket;
    if (socket == nullptr) return Fail(std::move(on_written));
    return socket->Write(std::move(on_written), data, std::move(args));
  }
  const EventEngine::ResolvedAddress& GetPeerAddress() const override { return peer_; }
  const EventEngine::ResolvedAddress& GetLocalAddress() const override { return local_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override { return telemetry_; }

 private:
  bool Fail(OnStatus on_done) {
    engine_->Run([on_done = std::move(on_done)]() mutable {
      on_done(absl::UnavailableError("too much was uploaded at once"));
    });
    return false;
  }

  const std::shared_ptr<EventEngine> engine_;
  const EventEngine::ResolvedAddress peer_;
  const EventEngine::ResolvedAddress local_;
  const std::shared_ptr<TelemetryInfo> telemetry_;
  const ConnectionPtr connection_;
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

void UploadMeter::Taken(std::string_view peer, int64_t message_bytes) {
  int port = 0;
  if (!has_tls_ || !absl::SimpleAtoi(peer.substr(peer.rfind(':') + 1), &port)) return;
  const MutexLock lock(mutex_);
  // The few connections that share a port number are all given the benefit.
  for (auto [each, end] = by_client_port_.equal_range(port); each != end; ++each) {
    Count(*each->second, -(message_bytes + message_bytes / 32 + kHeaderAllowanceBytes));
  }
}

void UploadMeter::Fade() {
  if (!has_tls_) return;
  const MutexLock lock(mutex_);
  for (const auto& [port, each] : by_client_port_) {
    const bool is_growing = each->held > each->held_at_last_fade + kHeaderAllowanceBytes;
    if (!is_growing) Count(*each, -each->held / 10);
    each->held_at_last_fade = each->held;
  }
}

void UploadMeter::Open(ConnectionPtr connection) {
  const MutexLock lock(mutex_);
  by_client_port_.emplace(connection->port, std::move(connection));
}

void UploadMeter::Count(Connection& connection, int64_t bytes) {
  if (!connection.is_open) return;
  bytes = std::max(bytes, -connection.held);
  connection.held += bytes;
  total_ += bytes;
}

void UploadMeter::Add(Connection& connection, int64_t bytes) {
  ConnectionPtr largest;
  {
    const MutexLock lock(mutex_);
    Count(connection, bytes);
    if (bytes <= 0 || total_ <= limit_) return;
    largest = std::ranges::max_element(by_client_port_, {}, [](const auto& entry) {
                return entry.second->held;
              })->second;
    if (largest->held <= kFewBytes) return;
  }
  if (Close(*largest)) on_close_();
}

bool UploadMeter::Close(Connection& connection) {
  {
    const MutexLock lock(mutex_);
    Count(connection, -connection.held);
    if (!std::exchange(connection.is_open, false)) return false;
    auto entry = by_client_port_.lower_bound(connection.port);
    while (entry->second.get() != &connection) ++entry;
    by_client_port_.erase(entry);
  }
  connection.socket.store(nullptr);
  return true;
}

}  // namespace understory
