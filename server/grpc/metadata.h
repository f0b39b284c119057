// Reads a gRPC call's headers, and writes its status and trailers.
#pragma once

#include <grpcpp/server_context.h>

#include <string_view>

#include "absl/status/status.h"
#include "server/calls/environment.h"

namespace understory {

// Takes the caller's x-request-id, or makes one up, and sends it back in the reply's trailer.
Caller Identify(grpc::CallbackServerContext& context);

// The subject of the caller's certificate, or nothing.
std::string CertificateOf(const grpc::CallbackServerContext& context);
std::string_view AuthorizationOf(const grpc::CallbackServerContext& context);

// Tells a caller whose call has failed which version it reached, unless `model` is null, and when
// to come back if it was turned away for overload.
void AddTrailers(const absl::Status& status, const v1::ModelVersion* model,
                 grpc::CallbackServerContext& context);

// An error about rows gets details; see errors.proto.
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace understory
