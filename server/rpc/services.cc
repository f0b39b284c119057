// The inference methods take raw bytes. Given typed messages, gRPC would report one that does not
// parse as the end of its stream, and the rows after it would be lost without a word.

#include "server/rpc/services.h"

#include <grpcpp/grpcpp.h>

#include "models/base/status.h"
#include "server/rpc/stream.h"
#include "understory/v1/inference.grpc.pb.h"
#include "understory/v1/models.grpc.pb.h"

namespace understory {
namespace {

using Context = grpc::CallbackServerContext;
using grpc::ByteBuffer;
using BytesReactor = grpc::ServerBidiReactor<ByteBuffer, ByteBuffer>;
using Codec = grpc::SerializationTraits<google::protobuf::Message>;

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// Messages are under 4 MiB and have no required fields, so this cannot fail.
void Serialize(const google::protobuf::Message& message, ByteBuffer& bytes) {
  bool owned = false;
  bytes.Clear();
  static_cast<void>(Codec::Serialize(message, &bytes, &owned));
}

class UnaryReactor final : public grpc::ServerUnaryReactor {
 public:
  UnaryReactor(const Backend& backend, Task task, std::string_view method, ByteBuffer request,
               ByteBuffer* reply)
      : call_(backend, task, method) {
    if (const absl::Status status = Start(request, reply); !status.ok()) End(status);
  }

  void OnCancel() override { call_.Cancel(); }
  void OnDone() override { delete this; }

 private:
  absl::Status Start(ByteBuffer& request, ByteBuffer* reply) {
    ASSIGN_OR_RETURN(const std::shared_ptr<const Query> query, call_.Accept([&](auto& message) {
      return Codec::Deserialize(&request, &message).ok();
    }));
    const ReplyRoom& room = query->room;
    if (room.outputs < query->model->plan->outputs()) {
      return absl::OutOfRangeError("one row's reply would pass 4 MiB; use the streaming call");
    }
    if (query->rows.count > room.rows) {
      return absl::OutOfRangeError(absl::StrCat("the reply to ", query->rows.count,
                                                " rows would pass 4 MiB; send at most ", room.rows,
                                                " at a time, or use the streaming call"));
    }
    call_.Start(query, 0, query->rows.count, [this, reply](const absl::StatusOr<Replies>& replies) {
      if (replies.ok()) Serialize(*replies->front(), *reply);
      End(replies.status());
    });
    return absl::OkStatus();
  }

  void End(const absl::Status& status) {
    call_.End(status);
    Finish(ToGrpc(status));
  }

  Call call_;
};

class StreamReactor final : public BytesReactor, public Stream {
 public:
  using Stream::Stream;

  static BytesReactor* Open(const Context& context, const Backend& backend, Task task,
                            std::string_view method) {
    const auto reactor = std::make_shared<StreamReactor>(backend, task, method);
    reactor->self_ = reactor;
    reactor->context_ = &context;
    reactor->Begin();
    return reactor.get();
  }

  void OnReadDone(bool ok) override {
    // A broken stream ends its read as a finished one does, and may do so before OnCancel.
    if (!ok) return context_->IsCancelled() ? Cancelled() : RequestsEnded();
    RequestArrived([&](auto& message) { return Codec::Deserialize(&request_, &message).ok(); });
  }
  void OnWriteDone(bool ok) override { ReplyWritten(ok); }
  void OnCancel() override { Cancelled(); }
  void OnDone() override { const auto last = std::move(self_); }

 private:
  void Read() override { StartRead(&request_); }
  void Write(const google::protobuf::Message& reply) override {
    Serialize(reply, reply_);
    StartWrite(&reply_);
  }
  void Close(const absl::Status& status) override { Finish(ToGrpc(status)); }

  std::shared_ptr<StreamReactor> self_;  // gRPC's share; chunks in flight hold their own.
  const Context* context_ = nullptr;
  ByteBuffer request_;
  ByteBuffer reply_;
};

using Generated = v1::InferenceService;
using RawInferenceService = Generated::WithRawCallbackMethod_Predict<
    Generated::WithRawCallbackMethod_Explain<Generated::WithRawCallbackMethod_PredictStream<
        Generated::WithRawCallbackMethod_ExplainStream<Generated::Service>>>>;

class InferenceService final : public RawInferenceService {
 public:
  explicit InferenceService(const Backend& backend) : backend_(backend) {}

  grpc::ServerUnaryReactor* Predict(Context* /*context*/, const ByteBuffer* request,
                                    ByteBuffer* reply) override {
    return new UnaryReactor(backend_, Task::kPredict, "Predict", *request, reply);
  }
  grpc::ServerUnaryReactor* Explain(Context* /*context*/, const ByteBuffer* request,
                                    ByteBuffer* reply) override {
    return new UnaryReactor(backend_, Task::kExplain, "Explain", *request, reply);
  }
  BytesReactor* PredictStream(Context* context) override {
    return StreamReactor::Open(*context, backend_, Task::kPredict, "PredictStream");
  }
  BytesReactor* ExplainStream(Context* context) override {
    return StreamReactor::Open(*context, backend_, Task::kExplain, "ExplainStream");
  }

 private:
  const Backend backend_;
};

class ModelService final : public v1::ModelService::CallbackService {
 public:
  explicit ModelService(const Backend& backend) : backend_(backend) {}

  grpc::ServerUnaryReactor* ListModels(Context* context, const v1::ListModelsRequest* /*request*/,
                                       v1::ListModelsResponse* reply) override {
    const auto start = std::chrono::steady_clock::now();
    for (const auto& [name, versions] : backend_.repository.models()) {
      for (const auto& [version, loaded] : versions) {
        v1::ModelStatus& entry = *reply->add_models();
        entry.mutable_model()->set_name(name);
        entry.mutable_model()->set_version(version);
        if (loaded.ok()) entry.mutable_model()->set_sha256((*loaded)->id().sha256());
        entry.set_error(loaded.status().message());
      }
    }
    return End(*context, "", "ListModels", start, absl::OkStatus());
  }

  grpc::ServerUnaryReactor* GetModel(Context* context, const v1::GetModelRequest* request,
                                     v1::GetModelResponse* reply) override {
    const auto start = std::chrono::steady_clock::now();
    const Repository::Loaded model = backend_.repository.Pin(request->model());
    if (model.ok()) *reply->mutable_model() = (*model)->description;
    return End(*context, reply->model().id().name(), "GetModel", start, model.status());
  }

 private:
  grpc::ServerUnaryReactor* End(Context& context, const std::string& model, std::string_view method,
                                std::chrono::steady_clock::time_point start,
                                const absl::Status& status) const {
    backend_.metrics.RecordCall(model, method, status.code(), start);
    grpc::ServerUnaryReactor* reactor = context.DefaultReactor();
    reactor->Finish(ToGrpc(status));
    return reactor;
  }

  const Backend backend_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeInferenceService(const Backend& backend) {
  return std::make_unique<InferenceService>(backend);
}

std::unique_ptr<grpc::Service> MakeModelService(const Backend& backend) {
  return std::make_unique<ModelService>(backend);
}

}  // namespace understory
