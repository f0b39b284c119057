// A service as a table of its methods. gRPC and HTTP both serve from these tables.
#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "server/calls/rows_methods.h"

namespace understory {

class AdminCall;

enum class Access : uint8_t {
  kProbe,   // For anyone, and not recorded.
  kCaller,  // For those who may call.
  kAdmin,   // For those who may manage models. It is answered on the managing thread.
};

struct Method {
  using Message = google::protobuf::Message;
  using Kind = MethodKind;

  std::string_view name;  // A literal.
  Kind kind;
  MakeCallFunction make = nullptr;  // For those that bring rows.

  // For the others.
  Access access = Access::kCaller;
  const Message* request_type = nullptr;
  const Message* reply_type = nullptr;
  std::function<absl::Status(AdminCall&, const Message& request, Message& reply)> answer;
};

struct Service {
  // `answer` is called as absl::Status(AdminCall&, const Request&, Reply&).
  template <typename Request, typename Reply, typename Answer>
  void AddAdmin(std::string_view name, Access access, const Answer& answer) {
    methods.push_back({name, Method::Kind::kAdmin, nullptr, access, &Request::default_instance(),
                       &Reply::default_instance(),
                       [answer](AdminCall& call, const auto& request, auto& reply) -> absl::Status {
                         return answer(call, static_cast<const Request&>(request),
                                       static_cast<Reply&>(reply));
                       }});
  }

  std::string_view full_name;  // A literal.
  std::vector<Method> methods;
};

// The services of understory.v1.
std::vector<Service> MakeServices();

// What health checks and other protocols tell of the server itself.
struct ServerFacts {
  std::string version;
  std::function<bool()> is_live;
  std::function<bool()> is_ready;
};

}  // namespace understory
