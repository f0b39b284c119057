// Carries calls over gRPC's callback API. Each reactor frees itself.
//
// They take raw bytes. Given typed messages, gRPC would report one that does not parse as the end
// of its stream, and the rows after it would be lost without a word.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <memory>
#include <string_view>

#include "server/api/admin_handler.h"
#include "server/grpc/upload_meter.h"

namespace understory {

// One method, with the parts of the server that its reactors use.
struct Served {
  const Method& method;
  const AdminHandler& handler;
  UploadMeter& uploads;
};

grpc::ServerUnaryReactor* ServeUnary(const Served& served, grpc::CallbackServerContext& context,
                                     const grpc::ByteBuffer& request, grpc::ByteBuffer& reply);

// For a client that streams, and gets one reply.
grpc::ServerReadReactor<grpc::ByteBuffer>* ServeUpload(const Served& served,
                                                       grpc::CallbackServerContext& context,
                                                       grpc::ByteBuffer& reply);

grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* ServeStream(
    const Served& served, grpc::CallbackServerContext& context);

}  // namespace understory
