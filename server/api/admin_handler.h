// Handles the calls that bring no rows, such as those that list, describe, load and unload models.
// It checks the caller, parses the request, has it answered, and records the outcome.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "server/api/service.h"
#include "server/repository/loader.h"
#include "server/security/authorizer.h"

namespace understory {

// What the code that answers one such call can use.
class AdminCall {
 public:
  AdminCall(const CallEnvironment& env, const Caller& caller, Loader* loader)
      : env(env), caller_(caller), loader_(loader) {}

  // Pins the model that the call is about. The call is counted and logged under its name.
  absl::StatusOr<const ServedModel*> Pin(std::string_view model);
  const v1::ModelVersion* pinned_id() const { return pinned_ ? &pinned_->id() : nullptr; }

  // Only for Access::kAdmin. `change` is Loader::Load or Loader::Unload.
  absl::Status Manage(absl::Status (Loader::*change)(std::string_view), std::string_view model);

  const CallEnvironment& env;

 private:
  const Caller& caller_;
  Loader* const loader_;
  std::shared_ptr<const ServedModel> pinned_;
};

struct AdminRequest {
  std::string_view authorization;
  Caller caller;
  int64_t bytes = 0;
  std::function<absl::Status(google::protobuf::Message&, Call::MayGrow)> parse;
  std::function<bool()> is_cancelled;
};

// Keep the tickets until the caller has taken the reply.
struct AdminReply {
  std::unique_ptr<google::protobuf::Message> message;
  std::optional<Admission::Ticket> open;  // If it waited for the managing thread, or is large.
  Admission::Ticket bytes;
};

// Safe to use concurrently.
struct AdminHandler {
  using Done = absl::AnyInvocable<void(absl::StatusOr<AdminReply>) &&>;

  absl::Status Allows(Access access, std::string_view authorization) const;
  // The method must outlive the call. `done` runs at once, or on the managing thread.
  void Handle(const Method& method, AdminRequest request, Done done) const;

  const CallEnvironment& env;
  const Authorizer& authorizer;
  Loader* loader;  // Null if the server has no folder of models.
  TaskThread& managing;
};

}  // namespace understory
