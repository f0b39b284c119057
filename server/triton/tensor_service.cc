#include "server/triton/tensor_service.h"

#include <algorithm>

#include "models/base/status.h"
#include "models/base/text.h"
#include "server/triton/tensors.h"

namespace understory {
namespace {

namespace in = inference;

absl::Status NotOffered(std::string_view what) {
  return absl::UnimplementedError(absl::StrCat("Understory does not offer ", what));
}

absl::Status CheckRepository(const std::string& name) {
  return name.empty() ? absl::OkStatus() : NotOffered("repositories by name; leave it empty");
}

template <typename Request>
std::string NameIn(const Request& request) {
  return ModelName::Join(request.name(), request.version());
}

void AddServerMethods(const ServerFacts& facts, Service& service) {
  service.AddAdmin<in::ServerLiveRequest, in::ServerLiveResponse>(
      "ServerLive", Access::kProbe, [facts](auto&, auto&, auto& reply) {
        reply.set_live(facts.is_live());
        return absl::OkStatus();
      });
  service.AddAdmin<in::ServerReadyRequest, in::ServerReadyResponse>(
      "ServerReady", Access::kProbe, [facts](auto&, auto&, auto& reply) {
        reply.set_ready(facts.is_ready());
        return absl::OkStatus();
      });
  service.AddAdmin<in::ServerMetadataRequest, in::ServerMetadataResponse>(
      "ServerMetadata", Access::kCaller, [facts](auto&, auto&, auto& reply) {
        reply.set_name("understory");
        reply.set_version(facts.version);
        for (const char* name : {"model_configuration", "model_repository", "statistics"}) {
          reply.add_extensions(name);
        }
        return absl::OkStatus();
      });
}

// A request covers every model, every version of one model, or one version.
absl::Status ModelStatistics(AdminCall& call, const in::ModelStatisticsRequest& request,
                             in::ModelStatisticsResponse& reply) {
  std::optional<std::string_view> name;
  if (!request.name().empty()) {
    ASSIGN_OR_RETURN(const ServedModel* model, call.Pin(NameIn(request)));
    name = model->id().name();
  }
  for (const auto& model : call.env.repository.PinAll(name)) {
    if (!name || request.version().empty() ||
        model->id().version() == call.pinned_id()->version()) {
      *reply.add_model_stats() = StatisticsOf(*model);
    }
  }
  return absl::OkStatus();
}

void AddModelMethods(Service& service) {
  service.AddAdmin<in::ModelReadyRequest, in::ModelReadyResponse>(
      "ModelReady", Access::kCaller, [](AdminCall& call, auto& request, auto& reply) {
        reply.set_ready(call.env.repository.Pin(NameIn(request)).ok());
        return absl::OkStatus();
      });
  service.AddAdmin<in::ModelMetadataRequest, in::ModelMetadataResponse>(
      "ModelMetadata", Access::kCaller,
      [](AdminCall& call, auto& request, auto& reply) -> absl::Status {
        ASSIGN_OR_RETURN(const ServedModel* model, call.Pin(NameIn(request)));
        reply = MetadataOf(*model);
        for (const auto& served : call.env.repository.PinAll(model->id().name())) {
          reply.add_versions(absl::StrCat(served->id().version()));
        }
        return absl::OkStatus();
      });
  service.AddAdmin<in::ModelConfigRequest, in::ModelConfigResponse>(
      "ModelConfig", Access::kCaller,
      [](AdminCall& call, auto& request, auto& reply) -> absl::Status {
        ASSIGN_OR_RETURN(const ServedModel* model, call.Pin(NameIn(request)));
        *reply.mutable_config() = ConfigOf(*model);
        return absl::OkStatus();
      });
  service.AddAdmin<in::ModelStatisticsRequest, in::ModelStatisticsResponse>(
      "ModelStatistics", Access::kCaller, ModelStatistics);
}

absl::Status RepositoryIndex(AdminCall& call, const in::RepositoryIndexRequest& request,
                             in::RepositoryIndexResponse& reply) {
  RETURN_IF_ERROR(CheckRepository(request.repository_name()));
  for (const v1::ModelStatus& status : call.env.repository.Statuses()) {
    if (request.ready() && !status.serving()) continue;
    in::RepositoryIndexResponse::ModelIndex& entry = *reply.add_models();
    entry.set_name(status.model().name());
    if (status.serving() || status.model().version() != 0) {
      entry.set_version(absl::StrCat(status.model().version()));
    }
    entry.set_state(status.serving() ? "READY" : "UNAVAILABLE");
    entry.set_reason(status.serving() || !status.error().empty() ? status.error() : "unloaded");
  }
  return absl::OkStatus();
}

void AddRepositoryMethods(Service& service) {
  service.AddAdmin<in::RepositoryIndexRequest, in::RepositoryIndexResponse>(
      "RepositoryIndex", Access::kCaller, RepositoryIndex);
  service.AddAdmin<in::RepositoryModelLoadRequest, in::RepositoryModelLoadResponse>(
      "RepositoryModelLoad", Access::kAdmin, [](AdminCall& call, auto& request, auto&) {
        RETURN_IF_ERROR(CheckRepository(request.repository_name()));
        if (request.parameters().empty()) return call.Manage(&Loader::Load, request.model_name());
        return NotOffered(absl::StrCat("the load parameter ",
                                       Quote(request.parameters().begin()->first),
                                       "; change the repository's files"));
      });
  service.AddAdmin<in::RepositoryModelUnloadRequest, in::RepositoryModelUnloadResponse>(
      "RepositoryModelUnload", Access::kAdmin, [](AdminCall& call, auto& request, auto&) {
        RETURN_IF_ERROR(CheckRepository(request.repository_name()));
        return call.Manage(&Loader::Unload, request.model_name());
      });
}

// Clients ask about these features as a matter of course. Only a request to use one is refused.
void AddMethodsNotOffered(Service& service) {
  const auto always = [&](std::string_view name, const absl::Status& status) {
    service.AddAdmin<in::Nothing, in::Nothing>(name, Access::kCaller,
                                               [status](auto&...) { return status; });
  };
  for (const char* name : {"SystemSharedMemoryStatus", "SystemSharedMemoryUnregister",
                           "CudaSharedMemoryStatus", "CudaSharedMemoryUnregister"}) {
    always(name, absl::OkStatus());
  }
  for (const char* name : {"SystemSharedMemoryRegister", "CudaSharedMemoryRegister"}) {
    always(name, NotOffered("shared memory; send tensors in the request"));
  }
  service.AddAdmin<in::Settings, in::Settings>(
      "TraceSetting", Access::kCaller, [](auto&, auto& request, auto& reply) {
        (*reply.mutable_settings())["trace_level"].add_value("OFF");
        const auto level = request.settings().find("trace_level");
        const bool stays_off =
            level == request.settings().end() ||
            std::ranges::all_of(level->second.value(), [](auto& word) { return word == "OFF"; });
        return stays_off ? absl::OkStatus() : NotOffered("tracing; its logs carry traceparent");
      });
  service.AddAdmin<in::LogSettingsRequest, in::Nothing>(
      "LogSettings", Access::kCaller, [](auto&, auto& request, auto&) {
        return request.settings().empty() ? absl::OkStatus()
                                          : NotOffered("log settings; see the flag --log-calls");
      });
}

}  // namespace

Service MakeTensorService(const ServerFacts& facts) {
  Service service{"inference.GRPCInferenceService",
                  {{"ModelInfer", Method::Kind::kUnary, MakeTensorCall},
                   {"ModelStreamInfer", Method::Kind::kStream, MakeTensorCall}}};
  AddServerMethods(facts, service);
  AddModelMethods(service);
  AddRepositoryMethods(service);
  AddMethodsNotOffered(service);
  return service;
}

}  // namespace understory
