#include "server/grpc/listeners.h"

#include <arpa/inet.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>

#include <future>
#include <mutex>

#include "absl/time/clock.h"
#include "models/base/status.h"

namespace understory {
namespace {

constexpr int kStreamsPerConnection = 1024;
constexpr int kKeepaliveMs = 60'000;
constexpr int kMostHealthConnections = 100;
constexpr size_t kHealthBufferBytes = 16 << 20;
constexpr int kMostReflectionThreads = 16;  // It alone takes a thread for each call.

class WithoutReflection final : public grpc::ServerBuilderOption {
 public:
  void UpdateArguments(grpc::ChannelArguments* /*arguments*/) override {}
  void UpdatePlugins(std::vector<std::unique_ptr<grpc::ServerBuilderPlugin>>* plugins) override {
    plugins->clear();
  }
};

// `buffer_bytes` bounds the messages that gRPC holds before they reach us.
void Configure(grpc::ServerBuilder& builder, size_t buffer_bytes) {
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(buffer_bytes).SetMaxThreads(kMostReflectionThreads));
  // Otherwise a second server on the same port would quietly take half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kStreamsPerConnection);
  // A peer that has vanished must not hold its streams for ever.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  // A compressed message is unpacked before its size is checked.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
}

absl::Status CannotListen(const std::string& address, std::string_view flag) {
  return absl::UnavailableError(absl::StrCat(
      "cannot listen on ", address, "; if the port is in use, choose another with ", flag));
}

}  // namespace

bool IsLoopback(std::string_view address) {
  const std::string host(address.substr(0, address.rfind(':')));
  in_addr parsed{};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &parsed) == 1 && ntohl(parsed.s_addr) >> 24 == 127);
}

Listeners::Listeners(const ServerOptions& options, const MemoryPlan& memory)
    : options_(options), memory_(memory) {}
Listeners::~Listeners() {
  if (health_ != nullptr) health_->Shutdown(std::chrono::system_clock::now());
}

absl::Status Listeners::Prepare(std::shared_ptr<grpc::ServerCredentials> tls) {
  static std::once_flag plugins;
  std::call_once(plugins, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  credentials_ = tls != nullptr ? std::move(tls) : grpc::InsecureServerCredentials();
  if (options_.health.empty()) return absl::OkStatus();
  grpc::ServerBuilder builder;
  Configure(builder, kHealthBufferBytes);
  builder.SetOption(std::make_unique<WithoutReflection>());
  // A server needs some service of its own, and this one answers UNIMPLEMENTED.
  nothing_ = std::make_unique<grpc::CallbackGenericService>();
  builder.RegisterCallbackGenericService(nothing_.get());
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, kMostHealthConnections);
  builder.SetMaxReceiveMessageSize(4096);
  builder.AddListeningPort(options_.health, grpc::InsecureServerCredentials(), &health_port_);
  const MutexLock lock(mutex_);
  health_ = builder.BuildAndStart();
  if (health_ == nullptr) return CannotListen(options_.health, "--health");
  PublishHealth();
  return absl::OkStatus();
}

absl::Status Listeners::Open(std::span<const std::unique_ptr<grpc::Service>> services,
                             UploadMeter& uploads) {
  grpc::ServerBuilder builder;
  Configure(builder, memory_.Transport());
  // Left to itself, gRPC lets a client send 4 MiB ahead on every stream that is not being read.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                             static_cast<int>(uploads.window()));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 1 << 20);
  builder.AddChannelArgument(GRPC_ARG_MAX_ALLOWED_INCOMING_CONNECTIONS, options_.max_connections);
  if (options_.max_connection_age_seconds > 0) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               static_cast<int>(1000 * options_.max_connection_age_seconds));
  }
  builder.SetMaxReceiveMessageSize(static_cast<int>(memory_.request));
  if (!options_.listen.empty()) builder.AddListeningPort(options_.listen, credentials_, &port_);
  for (const std::unique_ptr<grpc::Service>& service : services) {
    builder.RegisterService(service.get());
  }
  const MutexLock lock(mutex_);
  main_ = options_.listen.empty() ? builder.BuildAndStart() : uploads.BuildAndStart(builder);
  if (main_ == nullptr) return CannotListen(options_.listen, "--listen");
  open_ = true;
  PublishHealth();
  return absl::OkStatus();
}

void Listeners::PublishHealth() {
  for (const grpc::Server* server : {main_.get(), health_.get()}) {
    if (server == nullptr) continue;
    grpc::HealthCheckServiceInterface& health = *server->GetHealthCheckService();
    health.SetServingStatus("liveness", live_);
    for (const char* name :
         {"", "readiness", "understory.v1.InferenceService", "understory.v1.ModelService",
          "understory.v1.PreprocessingService", "inference.GRPCInferenceService"}) {
      health.SetServingStatus(name, is_ready());
    }
  }
}

bool Listeners::SetCanAnswer(bool can_answer) {
  const MutexLock lock(mutex_);
  if (can_answer_.exchange(can_answer) == can_answer) return false;
  PublishHealth();
  return true;
}

void Listeners::SetUnready() {
  const MutexLock lock(mutex_);
  open_ = false;
  PublishHealth();
}

void Listeners::SetDead() {
  const MutexLock lock(mutex_);
  live_ = false;
  PublishHealth();
}

void Listeners::Drain(absl::FunctionRef<void(absl::Duration)> await_idle) {
  if (main_ == nullptr) return;
  SetUnready();
  const absl::Duration time = absl::Seconds(options_.drain_seconds);
  const std::future<void> ended = std::async(
      std::launch::async, [&] { main_->Shutdown(absl::ToChronoTime(absl::Now() + time)); });
  await_idle(time);
  // What remains watches health or reflection, and would never end. The last replies get a moment.
  if (ended.wait_for(std::chrono::seconds(1)) != std::future_status::ready) {
    grpc_server_cancel_all_calls(main_->c_server());
  }
}

std::shared_ptr<grpc::Channel> Listeners::InProcessChannel() const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // A very wide model's description can pass 4 MiB.
  return main_->InProcessChannel(arguments);
}

}  // namespace understory
