// The gRPC services of understory.v1, on the callback API.
#pragma once

#include <memory>

#include "server/rpc/call.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace understory {

std::unique_ptr<grpc::Service> MakeInferenceService(const Backend& backend);
std::unique_ptr<grpc::Service> MakeModelService(const Backend& backend);

}  // namespace understory
