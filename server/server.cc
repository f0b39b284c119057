#include "server/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/service_type.h>

#include <chrono>
#include <mutex>

#include "kernels/cpu/cpu.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "server/rpc/services.h"
#include "server/scheduler/cpu_quota.h"

namespace understory {
namespace {

constexpr std::chrono::seconds kDrainTime(5);

absl::StatusOr<Devices> OpenDevices(const ServerOptions& options) {
  Devices devices{.cpu = cpu::OpenDevice(), .gpu_required = options.device == DeviceChoice::kCuda};
  if (options.device == DeviceChoice::kCpu) return devices;
  absl::StatusOr<Device> gpu = options.open_gpu();
  if (gpu.ok()) {
    devices.gpu = *std::move(gpu);
  } else if (devices.gpu_required) {
    return At(gpu.status(), "--device cuda");
  } else if (options.only_model.empty() || !absl::IsUnavailable(gpu.status())) {
    options.log(absl::StrCat(gpu.status().message(), "; using the CPU"));
  }
  return devices;
}

// Returns how many versions are served.
int ReportLoads(const Repository& repository, const ServerOptions& options, Metrics& metrics) {
  int served = 0;
  for (const auto& [name, versions] : repository.models()) {
    for (const auto& [version, loaded] : versions) {
      const std::string model = absl::StrCat(name, ":", version);
      if (!loaded.ok()) {
        metrics.RecordFailedLoad(name, absl::IsDataLoss(loaded.status()));
        options.log(absl::StrCat(model, " is not served: ", loaded.status().message()));
        continue;
      }
      ++served;
      const absl::Status& failure = (*loaded)->gpu_failure;
      const v1::Model& facts = (*loaded)->description;
      metrics.RecordLoad(name, version, facts.device(), absl::IsDataLoss(failure));
      if (!failure.ok()) {
        options.log(absl::StrCat(model, " is served from the CPU: ", failure.message()));
      }
      if (!options.only_model.empty()) continue;
      options.log(absl::StrCat("loaded ", model, ": ", facts.library(), ", ",
                               Count(facts.trees(), "tree"), ", on ", facts.device()));
    }
  }
  return served;
}

}  // namespace

// Each part uses only those above it.
struct Server::Parts {
  Parts(Repository models, int cpu_threads, int gpu_threads)
      : repository(std::move(models)), cpu_scheduler(cpu_threads), gpu_scheduler(gpu_threads) {}

  Metrics metrics;
  const Repository repository;
  Scheduler cpu_scheduler;
  Scheduler gpu_scheduler;  // One thread for each of the GPU's streams.
  const Backend backend{repository, cpu_scheduler, gpu_scheduler, metrics};
  const std::unique_ptr<grpc::Service> inference = MakeInferenceService(backend);
  const std::unique_ptr<grpc::Service> management = MakeModelService(backend);
  std::unique_ptr<grpc::Server> grpc;
  int port = 0;
  int metrics_port = 0;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  ASSIGN_OR_RETURN(const Devices devices, OpenDevices(options));
  ASSIGN_OR_RETURN(Repository repository,
                   options.only_model.empty()
                       ? Repository::Open(options.models, devices)
                       : Repository::OpenOne(options.models, options.only_model, devices));
  auto parts = std::make_unique<Parts>(std::move(repository),
                                       options.threads > 0 ? options.threads : UsableCores(),
                                       devices.gpu ? devices.gpu->lanes : 0);
  if (ReportLoads(parts->repository, options, parts->metrics) == 0) {
    return Invalid(Printable(options.models.string()),
                   ": no model could be loaded; each belongs in a folder NAME/VERSION/");
  }
  if (!options.metrics.empty()) {
    ASSIGN_OR_RETURN(parts->metrics_port, parts->metrics.Expose(options.metrics));
  }

  static std::once_flag plugins;
  std::call_once(plugins, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
  grpc::ServerBuilder builder;
  // Otherwise a second server on the same port would quietly take half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(options.max_request_bytes);
  if (!options.listen.empty()) {
    builder.AddListeningPort(options.listen, grpc::InsecureServerCredentials(), &parts->port);
  }
  parts->grpc = builder.RegisterService(parts->inference.get())
                    .RegisterService(parts->management.get())
                    .BuildAndStart();
  if (parts->grpc == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", options.listen,
                     "; if the port is in use, choose another with --listen"));
  }
  for (const char* service : {"understory.v1.InferenceService", "understory.v1.ModelService"}) {
    parts->grpc->GetHealthCheckService()->SetServingStatus(service, true);
  }
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() {
  parts_->grpc->GetHealthCheckService()->Shutdown();
  parts_->grpc->Shutdown(std::chrono::system_clock::now() + kDrainTime);
}

std::shared_ptr<grpc::Channel> Server::InProcessChannel() const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // A very wide model's description can pass 4 MiB.
  return parts_->grpc->InProcessChannel(arguments);
}

int Server::port() const { return parts_->port; }
int Server::metrics_port() const { return parts_->metrics_port; }

}  // namespace understory
