// Reads a gRPC call's headers, and writes its status and trailers.
#pragma once

#include <grpcpp/server_context.h>

#include <string_view>

#include "absl/status/status.h"
#include "server/calls/environment.h"

namespace understory {

// Takes the caller's x-request-id, or makes one up, and sends it back in the reply's trailer.
Caller Identify(grpc::CallbackServerContext& context);

std::string_view AuthorizationOf(const grpc::CallbackServerContext& context);

// Tells a caller that was turned away for overload when to come back.
void PushBack(const ServerOptions& options, grpc::CallbackServerContext& context);

// An error about rows gets details; see errors.proto.
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace understory
