// ModelInfer and ModelStreamInfer.
#include <utility>

#include "absl/time/clock.h"
#include "models/base/status.h"
#include "server/calls/rows_call.h"
#include "server/triton/tensor_service.h"
#include "server/triton/tensors.h"

namespace understory {
namespace {

using Clock = std::chrono::steady_clock;
using inference::ModelInferRequest;
using inference::ModelInferResponse;
using inference::ModelStreamInferResponse;

// The protocol cannot cut a reply, and its clients lift gRPC's limit. Protobuf's is 2 GiB.
constexpr int64_t kMostAnswerBytes = 1 << 30;

// Each request stands alone, even in a stream: it has its own model, one reply, and its own error.
class TensorCall final : public RowsCall {
 public:
  explicit TensorCall(Setting setting)
      : RowsCall(std::move(setting), ModelInferRequest::default_instance()) {}

  bool HasPiece() const override { return !failure_.ok() || RowsCall::HasPiece(); }
  size_t MostPiecesAtOnce() const override { return 4; }

  void StartPiece(Done done) override {
    Done finish = [this, asked = std::move(next_),
                   done = std::move(done)](absl::StatusOr<Replies> replies) mutable {
      Record(asked, replies.status());
      std::move(done)(setting().unary ? std::move(replies) : ForStream(asked, std::move(replies)));
    };
    if (failure_.ok()) return RowsCall::StartPiece(std::move(finish));
    std::move(finish)(std::exchange(failure_, absl::OkStatus()));
  }

 private:
  // What is recorded of one request.
  struct Asked {
    std::string id;
    Clock::time_point start;
    std::shared_ptr<const ServedModel> model;
  };

  void AcceptParsed(std::shared_ptr<const Request> request, Accepted accepted) override {
    const Clock::time_point start = Clock::now();
    Restart();
    failure_ = UnlessOutOfMemory([&] { return AcceptTensors(request); });
    next_ = {request->as<ModelInferRequest>().id(), start, model_};
    // An idle stream must not keep a version in memory.
    if (!setting().unary) Restart();
    std::move(accepted)(absl::OkStatus());
  }

  absl::Status AcceptTensors(const std::shared_ptr<const Request>& request) {
    auto& message = static_cast<ModelInferRequest&>(*request->message);
    RETURN_IF_ERROR(PinModel(ModelName::Join(message.model_name(), message.model_version())));
    ASSIGN_OR_RETURN(const bool explains, SettleOutputs(message, *model_));
    v1::Batch& batch = *google::protobuf::Arena::Create<v1::Batch>(message.GetArena());
    RETURN_IF_ERROR(TakeTensors(message, *model_, batch));
    const Scorer& scorer = model_->scorer();
    ASSIGN_OR_RETURN(HeldQuery query, BindRows(request, scorer.schema(), {}, &batch, false));
    if (explains) {
      ASSIGN_OR_RETURN(query.explain, scorer.Resolve({}));
    }
    RETURN_IF_ERROR(scorer.Accept(query));
    if (query.engines == nullptr) RETURN_IF_ERROR(scorer.Prepare(query, {}, false));
    query.capacity = {std::max<int64_t>(1, kMaxReplyBytes / TensorRowBytes(*model_, explains))};
    return Enqueue(std::move(query));
  }

  bool AnswersWhole() const override { return true; }
  bool CanBeStreamed() const override { return false; }

  int64_t RowBytes(const HeldQuery& query) const override {
    return TensorRowBytes(*query.model, query.explain != nullptr);
  }

  absl::Status CheckReply(const HeldQuery& query) const override {
    const int64_t bytes = std::min(kMostAnswerBytes, env().admission.limit().bytes);
    const int64_t most = bytes / RowBytes(query);
    if (query.rows.count <= most) return absl::OkStatus();
    return absl::OutOfRangeError(absl::StrCat("answering ", query.rows.count,
                                              " rows would take over ", bytes >> 20,
                                              " MiB; send at most ", most, " at a time"));
  }

  absl::StatusOr<Messages> Answer(const HeldQuery& query, ScoredRows scored) override {
    auto reply = std::make_unique<ModelInferResponse>();
    WriteTensors(query.request->as<ModelInferRequest>(), *query.model, scored, *reply);
    Usage& usage = query.model->usage();
    usage.rows += scored.count();
    usage.queue.Add(scored.results.timing.queue);
    usage.transfer.Add(scored.results.timing.transfer);
    usage.compute.Add(scored.results.timing.compute);
    return OneMessage(std::move(reply));
  }

  void Record(const Asked& asked, const absl::Status& status) const {
    if (asked.model != nullptr) {
      Usage& usage = asked.model->usage();
      (status.ok() ? usage.successes : usage.failures).Add(Clock::now() - asked.start);
      usage.last_unix_ms = absl::ToUnixMillis(absl::Now());
    }
    if (setting().unary) return;
    if (asked.model != nullptr) asked.model->traffic().AddCall(status, Clock::now() - asked.start);
    env().Record("ModelInfer", caller(), asked.model == nullptr ? nullptr : &asked.model->id(),
                 status, asked.start);
  }

  static absl::StatusOr<Replies> ForStream(const Asked& asked, absl::StatusOr<Replies> outcome) {
    auto wrapped = std::make_unique<ModelStreamInferResponse>();
    ModelInferResponse& reply = *wrapped->mutable_infer_response();
    Replies replies;
    if (outcome.ok()) {
      reply = std::move(static_cast<ModelInferResponse&>(*outcome->messages.front()));
      replies.held = std::move(outcome->held);
    } else {
      wrapped->set_error_message(outcome.status().message());
      reply.set_id(asked.id);
    }
    (*reply.mutable_parameters())["triton_final_response"].set_bool_param(true);
    replies.messages.push_back(std::move(wrapped));
    return replies;
  }

  // The request whose piece is next, and its error if it was refused.
  Asked next_;
  absl::Status failure_;
};

}  // namespace

std::unique_ptr<Call> MakeTensorCall(Call::Setting setting) {
  return std::make_unique<TensorCall>(std::move(setting));
}

}  // namespace understory
