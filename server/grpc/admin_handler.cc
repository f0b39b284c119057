#include "server/grpc/admin_handler.h"

#include "models/base/status.h"
#include "server/grpc/metadata.h"
#include "server/grpc/reactors.h"

namespace understory {
namespace {

constexpr uint64_t kMostAdminRequestBytes = 1 << 20;
constexpr size_t kMostUncountedReplyBytes = 16 << 10;

// Counts the call as open if it waits for the managing thread, or if its reply is large.
struct AdminReactor final : grpc::ServerUnaryReactor {
  AdminReactor(Admission& given, Caller caller)
      : admission(given), holder(std::make_shared<Admission::Holder>(std::move(caller), false)) {}

  absl::Status Open() {
    if (!open) {
      ASSIGN_OR_RETURN(open, admission.Open(holder));
    }
    return absl::OkStatus();
  }

  absl::Status Answer(const AdminMethod& method, AdminCall& call, grpc::ByteBuffer request,
                      grpc::ByteBuffer& reply) {
    google::protobuf::Arena arena;
    google::protobuf::Message& asked = *method.request_type.New(&arena);
    google::protobuf::Message& answer = *method.reply_type.New(&arena);
    if (request.Length() > kMostAdminRequestBytes) {
      return absl::ResourceExhaustedError("this method takes 1 MiB at most");
    }
    if (!Deserialize(request, asked, [] { return true; })) {
      return Invalid("the message is not a valid ", asked.GetDescriptor()->name());
    }
    RETURN_IF_ERROR(method.answer(call, asked, answer));
    if (const size_t bytes = answer.ByteSizeLong(); bytes > kMostUncountedReplyBytes) {
      RETURN_IF_ERROR(Open());
      RETURN_IF_ERROR(admission.Resize(reply_bytes, holder, Admission::Kind::kBulk, bytes, false));
    }
    Serialize(answer, reply);
    holder->SetStalled(true);
    return absl::OkStatus();
  }

  void OnDone() override { delete this; }

  Admission& admission;
  const Admission::HolderPtr holder;
  std::optional<Admission::Ticket> open;
  Admission::Ticket reply_bytes;
};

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
  auto* reactor = new AdminReactor(env.admission, is_probe ? Caller() : Identify(context));
  if (manages && allowed.ok()) allowed = reactor->Open();

  auto run = [=, this, &method, &context, &request, &reply,
              start = std::chrono::steady_clock::now()] {
    AdminCall call(env, loader);
    absl::Status status = allowed;
    if (manages && context.IsCancelled()) status.Update(absl::CancelledError("it was cancelled"));
    if (status.ok()) {
      status = UnlessOutOfMemory([&] { return reactor->Answer(method, call, request, reply); });
    }
    if (!is_probe) {
      env.Record(method.name, reactor->holder->caller, call.pinned_id(), status, start);
    }
    AddTrailers(status, nullptr, context);
    reactor->Finish(ToGrpc(status));
  };
  manages&& allowed.ok() ? managing.Post(run) : run();
  return reactor;
}

}  // namespace understory
