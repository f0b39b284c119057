#include "server/api/admin_handler.h"

#include "models/base/status.h"
#include "server/decisions/decision_log.h"
#include "server/decisions/record.h"

namespace understory {
namespace {

constexpr int64_t kMostAdminRequestBytes = 1 << 20;
constexpr size_t kLongestRecordedName = 400;
constexpr size_t kMostUncountedReplyBytes = 16 << 10;

absl::Status Open(Admission& admission, const Admission::HolderPtr& holder, AdminReply& reply) {
  if (reply.open) return absl::OkStatus();
  ASSIGN_OR_RETURN(reply.open, admission.Open(holder));
  return absl::OkStatus();
}

absl::Status Answer(const Method& method, const AdminRequest& request,
                    const Admission::HolderPtr& holder, AdminCall& call, AdminReply& reply) {
  if (request.bytes > kMostAdminRequestBytes) {
    return absl::ResourceExhaustedError("this method takes 1 MiB at most");
  }
  google::protobuf::Arena arena;
  google::protobuf::Message& asked = *method.request_type->New(&arena);
  RETURN_IF_ERROR(request.parse(asked, [] { return true; }));
  reply.message.reset(method.reply_type->New());
  RETURN_IF_ERROR(method.answer(call, asked, *reply.message));
  if (const size_t bytes = reply.message->ByteSizeLong(); bytes > kMostUncountedReplyBytes) {
    Admission& admission = call.env.admission;
    RETURN_IF_ERROR(Open(admission, holder, reply));
    RETURN_IF_ERROR(admission.Resize(reply.bytes, holder, Admission::Kind::kBulk, bytes, false));
  }
  holder->SetStalled(true);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<const ServedModel*> AdminCall::Pin(std::string_view model) {
  ASSIGN_OR_RETURN(pinned_, env.repository.Pin(model, caller_.key));
  return pinned_.get();
}

absl::Status AdminCall::Manage(absl::Status (Loader::*change)(std::string_view),
                               std::string_view model) {
  if (loader_ == nullptr) {
    return absl::FailedPreconditionError("this server has no folder of models");
  }
  if (env.decisions != nullptr) {
    env.decisions->Note(
        RecordOfEvent({.kind = "managed",
                       .request_id = caller_.request_id,
                       .token_name = caller_.token_name,
                       .certificate = caller_.certificate,
                       .peer = caller_.connection,
                       .method = change == &Loader::Load ? "LoadModel" : "UnloadModel",
                       .asked_for = model.substr(0, kLongestRecordedName)}));
  }
  return (loader_->*change)(model);
}

absl::Status AdminHandler::Allows(Access access, std::string_view authorization) const {
  if (access == Access::kProbe) return absl::OkStatus();
  return access == Access::kAdmin ? authorizer.MayManage(authorization)
                                  : authorizer.MayCall(authorization);
}

void AdminHandler::Handle(const Method& method, AdminRequest request, Done done) const {
  const auto holder = std::make_shared<Admission::Holder>(std::move(request.caller), false);
  const bool manages = method.access == Access::kAdmin;
  absl::Status status = Allows(method.access, request.authorization);
  AdminReply reply;
  if (manages && status.ok()) status = Open(env.admission, holder, reply);
  auto run = [=, this, &method, request = std::move(request), reply = std::move(reply),
              done = std::move(done), start = std::chrono::steady_clock::now()]() mutable {
    AdminCall call(env, holder->caller, loader);
    if (manages && request.is_cancelled()) status.Update(absl::CancelledError("it was cancelled"));
    if (status.ok()) {
      status = UnlessOutOfMemory([&] { return Answer(method, request, holder, call, reply); });
    }
    if (method.access != Access::kProbe) {
      env.Record(method.name, holder->caller, call.pinned_id(), status, start);
    }
    std::move(done)(status.ok() ? absl::StatusOr<AdminReply>(std::move(reply)) : status);
  };
  if (manages && status.ok()) return managing.Post(std::move(run));
  run();
}

}  // namespace understory
