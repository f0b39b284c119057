// A gRPC service that is built from a table of methods. Every method takes raw bytes, so none needs
// generated code. Reflection finds the service by its name among the messages' descriptors.
#pragma once

#include <grpcpp/impl/service_type.h>

#include <deque>
#include <string>

#include "server/grpc/reactors.h"

namespace understory {

// Keeps references to its arguments.
class GrpcService final : public grpc::Service {
 public:
  GrpcService(const understory::Service& service, const AdminHandler& handler,
              UploadMeter& uploads);

 private:
  std::deque<std::string> paths_;  // gRPC keeps pointers to them.
};

}  // namespace understory
