// Handles the RPCs that bring no rows, such as those that list, describe, load and unload models.
// It checks the caller, parses the request, has it answered, and records the outcome.
#pragma once

#include <grpcpp/support/server_callback.h>

#include <functional>
#include <memory>
#include <string_view>

#include "server/calls/environment.h"
#include "server/grpc/upload_meter.h"
#include "server/repository/loader.h"
#include "server/security/authorizer.h"

namespace understory {

// What the code that answers one such RPC can use.
class AdminCall {
 public:
  AdminCall(const CallEnvironment& env, Loader* loader) : env(env), loader_(loader) {}

  // Pins the model that the call is about. The call is counted and logged under its name.
  absl::StatusOr<const ServedModel*> Pin(std::string_view model);
  const v1::ModelVersion* pinned_id() const { return pinned_ ? &pinned_->id() : nullptr; }

  // Only for Access::kAdmin. `change` is Loader::Load or Loader::Unload.
  absl::Status Manage(absl::Status (Loader::*change)(std::string_view), std::string_view model);

  const CallEnvironment& env;

 private:
  Loader* const loader_;
  std::shared_ptr<const ServedModel> pinned_;
};

enum class Access : uint8_t {
  kProbe,   // For anyone, and not recorded.
  kCaller,  // For those who may call.
  kAdmin,   // For those who may manage models. It is answered on the managing thread.
};

struct AdminMethod {
  using Message = google::protobuf::Message;

  std::string_view name;  // A literal.
  Access access;
  const Message& request_type;
  const Message& reply_type;
  std::function<absl::Status(AdminCall&, const Message& request, Message& reply)> answer;
};

// Safe to use concurrently.
struct AdminHandler {
  // The method must outlive the call.
  grpc::ServerUnaryReactor* Handle(const AdminMethod& method, grpc::CallbackServerContext& context,
                                   const grpc::ByteBuffer& request, grpc::ByteBuffer& reply) const;

  const CallEnvironment& env;
  const Authorizer& authorizer;
  UploadMeter& uploads;
  Loader* loader;  // Null if the server has no folder of models.
  TaskThread& managing;
};

}  // namespace understory
