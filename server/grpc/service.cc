#include "server/grpc/service.h"

#include <grpcpp/impl/server_callback_handlers.h>

#include "absl/strings/str_cat.h"

namespace understory {

// These handlers are what protoc's plugin would write for each raw callback method.
using grpc::ByteBuffer;
using Rpc = grpc::internal::RpcMethod;
using UnaryHandler = grpc::internal::CallbackUnaryHandler<ByteBuffer, ByteBuffer>;
using UploadHandler = grpc::internal::CallbackClientStreamingHandler<ByteBuffer, ByteBuffer>;
using StreamHandler = grpc::internal::CallbackBidiHandler<ByteBuffer, ByteBuffer>;

void Service::Add(std::string_view name, Rpc::RpcType type,
                  grpc::internal::MethodHandler* handler) {
  const std::string& path = paths_.emplace_back(absl::StrCat("/", full_name_, "/", name));
  AddMethod(new grpc::internal::RpcServiceMethod(path.c_str(), type, nullptr));
  MarkMethodRawCallback(static_cast<int>(paths_.size()) - 1, handler);
}

void Service::AddUnary(std::string_view name, Method::Make make) {
  const Method method{handler_.env, handler_.authorizer, handler_.uploads, name, make};
  Add(name, Rpc::NORMAL_RPC, new UnaryHandler([method](auto* context, auto* request, auto* reply) {
        return ServeUnary(method, *context, *request, *reply);
      }));
}

void Service::AddUpload(std::string_view name, Method::Make make) {
  const Method method{handler_.env, handler_.authorizer, handler_.uploads, name, make};
  Add(name, Rpc::CLIENT_STREAMING, new UploadHandler([method](auto* context, auto* reply) {
        return ServeUpload(method, *context, *reply);
      }));
}

void Service::AddStream(std::string_view name, Method::Make make) {
  const Method method{handler_.env, handler_.authorizer, handler_.uploads, name, make};
  Add(name, Rpc::BIDI_STREAMING,
      new StreamHandler([method](auto* context) { return ServeStream(method, *context); }));
}

void Service::AddAdmin(const AdminMethod& method) {
  Add(method.name, Rpc::NORMAL_RPC,
      new UnaryHandler([this, method](auto* context, auto* request, auto* reply) {
        return handler_.Handle(method, *context, *request, *reply);
      }));
}

}  // namespace understory
