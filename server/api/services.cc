// The methods of understory.v1's three services.
#include "models/base/status.h"
#include "server/api/admin_handler.h"

namespace understory {
namespace {

absl::Status AddStatuses(const AdminCall& call, std::optional<std::string_view> name,
                         google::protobuf::RepeatedPtrField<v1::ModelStatus>& list) {
  for (v1::ModelStatus& status : call.env.repository.Statuses(name)) list.Add(std::move(status));
  return absl::OkStatus();
}

absl::Status ListModels(AdminCall& call, const v1::ListModelsRequest& /*request*/,
                        v1::ListModelsResponse& reply) {
  return AddStatuses(call, std::nullopt, *reply.mutable_models());
}

absl::Status GetModel(AdminCall& call, const v1::GetModelRequest& request,
                      v1::GetModelResponse& reply) {
  ASSIGN_OR_RETURN(const ServedModel* model, call.Pin(request.model()));
  *reply.mutable_model() = model->description();
  const Devices& devices = call.env.resources.devices;
  if (devices.gpu() == nullptr) reply.mutable_model()->set_device(devices.cpu().name);
  return AddStatuses(call, model->id().name(), *reply.mutable_versions());
}

// The answer to LoadModel or UnloadModel.
auto Changing(absl::Status (Loader::*change)(std::string_view)) {
  return [change](AdminCall& call, const auto& request, auto& reply) {
    RETURN_IF_ERROR(call.Manage(change, request.model()));
    return AddStatuses(call, ModelName::Parse(request.model()).name, *reply.mutable_versions());
  };
}

Service ServiceForRows(std::string_view full_name) {
  Service service{full_name};
  for (const RowsMethod& method : kRowsMethods) {
    if (method.service != full_name) continue;
    service.methods.push_back({method.name, method.kind, method.make});
  }
  return service;
}

}  // namespace

std::vector<Service> MakeServices() {
  Service models{"understory.v1.ModelService"};
  models.AddAdmin<v1::ListModelsRequest, v1::ListModelsResponse>("ListModels", Access::kCaller,
                                                                 ListModels);
  models.AddAdmin<v1::GetModelRequest, v1::GetModelResponse>("GetModel", Access::kCaller, GetModel);
  models.AddAdmin<v1::LoadModelRequest, v1::LoadModelResponse>("LoadModel", Access::kAdmin,
                                                               Changing(&Loader::Load));
  models.AddAdmin<v1::UnloadModelRequest, v1::UnloadModelResponse>("UnloadModel", Access::kAdmin,
                                                                   Changing(&Loader::Unload));
  return {ServiceForRows(kInferenceService), ServiceForRows(kPreprocessingService), models};
}

}  // namespace understory
