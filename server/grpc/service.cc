#include "server/grpc/service.h"

#include <grpcpp/impl/server_callback_handlers.h>

#include "absl/strings/str_cat.h"

namespace understory {
namespace {

// These handlers are what protoc's plugin would write for each raw callback method.
using grpc::ByteBuffer;
using Rpc = grpc::internal::RpcMethod;
using UnaryHandler = grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>;
using UploadHandler = grpc::internal::CallbackClientStreamingHandler<ByteBuffer, ByteBuffer>;
using StreamHandler = grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>;

std::pair<Rpc::RpcType, grpc::internal::MethodHandler*> HandlerOf(const Served& served) {
  if (served.method.kind == Method::Kind::kStream) {
    return {Rpc::BIDI_STREAMING,
            new StreamHandler([served](auto* context) { return ServeStream(served, *context); })};
  }
  if (served.method.kind == Method::Kind::kUpload) {
    return {Rpc::CLIENT_STREAMING, new UploadHandler([served](auto* context, auto* reply) {
              return ServeUpload(served, *context, *reply);
            })};
  }
  return {Rpc::NORMAL_RPC, new UnaryHandler([served](auto* context, auto* request, auto* reply) {
            return ServeUnary(served, *context, *request, *reply);
          })};
}

}  // namespace

GrpcService::GrpcService(const understory::Service& service, const AdminHandler& handler,
                         UploadMeter& uploads) {
  for (const Method& method : service.methods) {
    const auto [type, reacting] = HandlerOf({method, handler, uploads});
    const std::string& path =
        paths_.emplace_back(absl::StrCat("/", service.full_name, "/", method.name));
    AddMethod(new grpc::internal::RpcServiceMethod(path.c_str(), type, nullptr));
    MarkMethodRawCallback(static_cast<int>(paths_.size()) - 1, reacting);
  }
}

}  // namespace understory
