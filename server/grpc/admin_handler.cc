#include "server/grpc/admin_handler.h"

#include "models/base/status.h"
#include "server/grpc/metadata.h"
#include "server/grpc/reactors.h"

namespace understory {
namespace {

absl::Status AnswerBytes(const AdminMethod& method, AdminCall& call, grpc::ByteBuffer request,
                         grpc::ByteBuffer& reply) {
  google::protobuf::Arena arena;
  google::protobuf::Message& asked = *method.request_type.New(&arena);
  google::protobuf::Message& answer = *method.reply_type.New(&arena);
  if (!Deserialize(request, asked)) {
    return Invalid("the message is not a valid ", asked.GetDescriptor()->name());
  }
  RETURN_IF_ERROR(method.answer(call, asked, answer));
  Serialize(answer, reply);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<const ServedModel*> AdminCall::Pin(std::string_view model) {
  ASSIGN_OR_RETURN(pinned_, env.repository.Pin(model));
  return pinned_.get();
}

absl::Status AdminCall::Manage(absl::Status (Loader::*change)(std::string_view),
                               std::string_view model) {
  if (loader_ != nullptr) return (loader_->*change)(model);
  return absl::FailedPreconditionError("this server has no folder of models");
}

grpc::ServerUnaryReactor* AdminHandler::Handle(const AdminMethod& method,
                                               grpc::CallbackServerContext& context,
                                               const grpc::ByteBuffer& request,
                                               grpc::ByteBuffer& reply) const {
  const bool is_probe = method.access == Access::kProbe;
  const bool manages = method.access == Access::kAdmin;
  const std::string_view authorization = AuthorizationOf(context);
  absl::Status allowed = is_probe ? absl::OkStatus() : authorizer.MayCall(authorization);
  if (manages) allowed = authorizer.MayManage(authorization);
  const bool refused = manages && allowed.ok() && env.admission.HasTooManyCalls();
  if (refused) {
    PushBack(env.options, context);
    allowed = absl::UnavailableError("the server is overloaded");
  }

  grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
  auto run = [=, this, &method, &context, &request, &reply,
              caller = is_probe ? Caller() : Identify(context),
              start = std::chrono::steady_clock::now()] {
    AdminCall call(env, loader);
    absl::Status status = allowed;
    if (manages && context.IsCancelled()) status.Update(absl::CancelledError("it was cancelled"));
    if (status.ok()) {
      status = UnlessOutOfMemory([&] { return AnswerBytes(method, call, request, reply); });
    }
    if (!is_probe) env.Record(method.name, caller, call.pinned_id(), status.code(), start, refused);
    reactor->Finish(ToGrpc(status));
  };
  if (manages && allowed.ok()) {
    managing.Post(
        [run, open = env.admission.Take(Admission::Kind::kQuick, {.calls = 1})] { run(); });
  } else {
    run();
  }
  return reactor;
}

}  // namespace understory
