// A gRPC service that is built from a table of methods. Every method takes raw bytes, so none needs
// generated code. Reflection finds the service by its name among the messages' descriptors.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <deque>
#include <string>

#include "server/grpc/admin_handler.h"
#include "server/grpc/reactors.h"

namespace understory {

// Each `name` is a literal. Keeps a reference to the handler.
class Service final : public grpc::Service {
 public:
  Service(std::string_view full_name, const AdminHandler& handler)
      : full_name_(full_name), handler_(handler) {}

  // Methods that bring rows: in one request; in a stream with one reply; and streaming both ways.
  void AddUnary(std::string_view name, Method::Make make);
  void AddUpload(std::string_view name, Method::Make make);
  void AddStream(std::string_view name, Method::Make make);

  // Any other method. `answer` is called as absl::Status(AdminCall&, const Request&, Reply&).
  template <typename Request, typename Reply, typename Answer>
  void AddAdmin(std::string_view name, Access access, const Answer& answer) {
    AddAdmin({name, access, Request::default_instance(), Reply::default_instance(),
              [answer](AdminCall& call, const auto& request, auto& reply) -> absl::Status {
                return answer(call, static_cast<const Request&>(request),
                              static_cast<Reply&>(reply));
              }});
  }

 private:
  void AddAdmin(const AdminMethod& method);
  void Add(std::string_view name, grpc::internal::RpcMethod::RpcType type,
           grpc::internal::MethodHandler* handler);

  const std::string_view full_name_;
  const AdminHandler& handler_;
  std::deque<std::string> paths_;  // gRPC keeps pointers to them.
};

// The services of understory.v1.
std::vector<std::unique_ptr<grpc::Service>> MakeServices(const AdminHandler& handler);

}  // namespace understory
