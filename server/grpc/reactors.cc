#include "server/grpc/reactors.h"

#include <grpcpp/impl/proto_utils.h>

#include "server/calls/stream.h"
#include "server/grpc/metadata.h"

namespace understory {
namespace {

using grpc::ByteBuffer;
using Context = grpc::CallbackServerContext;

// Hands the parser a little at a time, and nothing more once the message has grown too large.
class BoundedReader final : public google::protobuf::io::ZeroCopyInputStream {
 public:
  BoundedReader(ByteBuffer& bytes, Call::MayGrow may_grow) : reader_(&bytes), may_grow_(may_grow) {}

  bool Next(const void** data, int* size) override {
    constexpr int kStride = 1 << 16;
    if (!may_grow_()) return false;
    if (left_ == 0 && !reader_.Next(&next_, &left_)) return false;
    *data = next_;
    *size = std::min(left_, kStride);
    BackUp(-*size);
    return true;
  }
  void BackUp(int count) override {
    next_ = static_cast<const char*>(next_) - count;
    left_ += count;
  }
  bool Skip(int count) override {
    const int near = std::min(count, left_);
    BackUp(-near);
    return count == near || reader_.Skip(count - near);
  }
  int64_t ByteCount() const override { return reader_.ByteCount() - left_; }

 private:
  grpc::ProtoBufferReader reader_;
  const Call::MayGrow may_grow_;
  const void* next_ = nullptr;  // What is left of the reader's last slice.
  int left_ = 0;
};

// Takes the bytes out of the buffer. See Call::Parse.
absl::Status Deserialize(ByteBuffer& bytes, google::protobuf::Message& message,
                         Call::MayGrow may_grow) {
  ByteBuffer taken;
  taken.Swap(&bytes);
  if (!taken.Valid()) return Parsed(false, message);
  BoundedReader reader(taken, may_grow);
  return Parsed(message.ParseFromZeroCopyStream(&reader), message);
}

// Replies have no required fields and are kept under 2 GiB, so this cannot fail.
void Serialize(const google::protobuf::Message& message, ByteBuffer& bytes) {
  bool owned = false;
  bytes.Clear();
  static_cast<void>(
      grpc::SerializationTraits<google::protobuf::Message>::Serialize(message, &bytes, &owned));
}

Caller CallerOf(const Served& served, Context& context) {
  Caller caller = Identify(context);
  if (served.handler.env.decisions == nullptr) return caller;
  caller.token_name = served.handler.authorizer.NameOf(AuthorizationOf(context));
  caller.certificate = CertificateOf(context);
  return caller;
}

std::unique_ptr<Call> MakeCall(const Served& served, Context& context, bool unary) {
  return served.method.make(
      {served.handler.env, served.method.name, unary, CallerOf(served, context)});
}

class AdminReactor final : public grpc::ServerUnaryReactor {
 public:
  AdminReactor(const Served& served, Context& context, ByteBuffer& request, ByteBuffer& reply) {
    const bool is_probe = served.method.access == Access::kProbe;
    served.handler.Handle(
        served.method,
        {AuthorizationOf(context), is_probe ? Caller() : CallerOf(served, context),
         static_cast<int64_t>(request.Length()), std::bind_front(Deserialize, std::ref(request)),
         [&context] { return context.IsCancelled(); }},
        [this, &context, &reply](absl::StatusOr<AdminReply> answer) {
          const absl::Status status = answer.status();
          if (status.ok()) {
            held_ = *std::move(answer);
            Serialize(*std::exchange(held_.message, nullptr), reply);
          }
          AddTrailers(status, nullptr, context);
          Finish(ToGrpc(status));
        });
  }

  void OnDone() override { delete this; }

 private:
  AdminReply held_;
};

class UnaryReactor final : public grpc::ServerUnaryReactor {
 public:
  UnaryReactor(const Served& served, Context& context, ByteBuffer& request, ByteBuffer& reply)
      : context_(context), reply_(reply), call_(MakeCall(served, context, true)) {
    served.uploads.Taken(call_->caller().connection, request.Length());
    absl::Status status = served.handler.authorizer.MayCall(AuthorizationOf(context));
    if (status.ok()) status = call_->Admit();
    if (!status.ok()) {
      End(status);
      return;
    }
    call_->Accept(
        request.Length(), std::bind_front(Deserialize, std::ref(request)),
        [this](const absl::Status& accepted) { accepted.ok() ? Compute() : End(accepted); });
  }

  void OnCancel() override { call_->Cancel(); }
  void OnDone() override { delete this; }

 private:
  void Compute() {
    call_->StartPiece([this](absl::StatusOr<Replies> replies) {
      if (replies.ok()) {
        Serialize(*replies->messages.front(), reply_);
        held_ = std::move(replies->held);
      }
      End(replies.status());
    });
  }

  void End(const absl::Status& status) {
    call_->End(status);
    call_->SetStalled(true);
    AddTrailers(status, call_->model_id(), context_);
    Finish(ToGrpc(status));
  }

  Context& context_;
  ByteBuffer& reply_;
  const std::unique_ptr<Call> call_;
  Admission::Ticket held_;  // The reply's bytes, until the client has taken them.
};

// `Reactor` reads requests, and is a ServerBidiReactor unless `only_reply` is given.
template <typename Reactor>
class StreamReactor final : public Reactor, public Stream {
 public:
  StreamReactor(const Served& served, Context& context, ByteBuffer* only_reply)
      : Stream(MakeCall(served, context, false)),
        uploads_(served.uploads),
        context_(context),
        only_reply_(only_reply) {}

  static Reactor* Open(const Served& served, Context& context, ByteBuffer* only_reply) {
    const auto reactor = std::make_shared<StreamReactor>(served, context, only_reply);
    reactor->self_ = reactor;
    reactor->Begin(served.handler.authorizer.MayCall(AuthorizationOf(context)));
    return reactor.get();
  }

  void OnReadDone(bool ok) override {
    // A broken stream ends its read as a finished one does, and may do so before OnCancel.
    if (!ok) return context_.IsCancelled() ? Cancelled() : RequestsEnded();
    ByteBuffer bytes;  // Freed here even if it is refused unparsed.
    bytes.Swap(&request_);
    uploads_.Taken(call().caller().connection, bytes.Length());
    RequestArrived(bytes.Length(), std::bind_front(Deserialize, std::ref(bytes)));
  }
  // Only a bidirectional reactor has this to override.
  // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
  void OnWriteDone(bool ok) {
    reply_.Clear();
    ReplyWritten(ok);
  }
  void OnCancel() override { Cancelled(); }
  void OnDone() override {
    uploads_.StreamEnded(call().caller().connection);
    const auto last = std::move(self_);
  }

 private:
  void Read() override { this->StartRead(&request_); }

  bool Write(const google::protobuf::Message& reply) override {
    Serialize(reply, only_reply_ != nullptr ? *only_reply_ : reply_);
    if (only_reply_ != nullptr) held_ = call().Hold(only_reply_->Length());
    if constexpr (requires { this->StartWrite(&reply_); }) this->StartWrite(&reply_);
    return only_reply_ != nullptr;
  }

  void Close(const absl::Status& status) override {
    AddTrailers(status, call().model_id(), context_);
    this->Finish(ToGrpc(status));
  }

  std::shared_ptr<StreamReactor> self_;  // gRPC's share; pieces in flight hold their own.
  UploadMeter& uploads_;
  Context& context_;
  ByteBuffer* const only_reply_;
  ByteBuffer request_;
  ByteBuffer reply_;
  Admission::Ticket held_;  // The only reply's bytes, until the client has taken them.
};

}  // namespace

grpc::ServerUnaryReactor* ServeUnary(const Served& served, Context& context,
                                     const ByteBuffer& request, ByteBuffer& reply) {
  // gRPC would keep the bytes until the call ends, and does not read them again.
  auto& bytes = const_cast<ByteBuffer&>(request);
  if (served.method.kind == Method::Kind::kAdmin) {
    return new AdminReactor(served, context, bytes, reply);
  }
  return new UnaryReactor(served, context, bytes, reply);
}

grpc::ServerReadReactor<ByteBuffer>* ServeUpload(const Served& served, Context& context,
                                                 ByteBuffer& reply) {
  return StreamReactor<grpc::ServerReadReactor<ByteBuffer>>::Open(served, context, &reply);
}

grpc::ServerBidiReactor<ByteBuffer, ByteBuffer>* ServeStream(const Served& served,
                                                             Context& context) {
  return StreamReactor<grpc::ServerBidiReactor<ByteBuffer, ByteBuffer>>::Open(served, context,
                                                                              nullptr);
}

}  // namespace understory
