// Carries calls over gRPC's callback API. Each reactor frees itself.
//
// They take raw bytes. Given typed messages, gRPC would report one that does not parse as the end
// of its stream, and the rows after it would be lost without a word.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <memory>
#include <string_view>

#include "server/calls/call.h"
#include "server/grpc/upload_meter.h"
#include "server/security/authorizer.h"

namespace understory {

// Takes the bytes out of the buffer. See Call::Parse.
bool Deserialize(grpc::ByteBuffer& bytes, google::protobuf::Message& message,
                 Call::MayGrow may_grow);
void Serialize(const google::protobuf::Message& message, grpc::ByteBuffer& bytes);

// One of the methods that bring rows.
struct Method {
  using Make = std::unique_ptr<Call> (*)(Call::Setting);

  const CallEnvironment& env;
  const Authorizer& authorizer;
  UploadMeter& uploads;
  std::string_view name;  // A literal.
  Make make;
};

grpc::ServerUnaryReactor* ServeUnary(const Method& method, grpc::CallbackServerContext& context,
                                     const grpc::ByteBuffer& request, grpc::ByteBuffer& reply);

// For a client that streams, and gets one reply.
grpc::ServerReadReactor<grpc::ByteBuffer>* ServeUpload(const Method& method,
                                                       grpc::CallbackServerContext& context,
                                                       grpc::ByteBuffer& reply);

grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>* ServeStream(
    const Method& method, grpc::CallbackServerContext& context);

}  // namespace understory
