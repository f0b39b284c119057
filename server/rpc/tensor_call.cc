// ModelInfer and ModelStreamInfer.
#include <utility>

#include "absl/time/clock.h"
#include "models/base/status.h"
#include "server/model/prepare.h"
#include "server/rpc/room.h"
#include "server/rpc/rows_call.h"
#include "server/rpc/tensor_input.h"
#include "server/rpc/tensor_output.h"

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
    Done finish = [this, visit = std::move(visit_),
                   done = std::move(done)](absl::StatusOr<Replies> replies) mutable {
      Tally(visit, replies.status());
      std::move(done)(setting().unary ? std::move(replies) : ForStream(visit, std::move(replies)));
    };
    if (failure_.ok()) return RowsCall::StartPiece(std::move(finish));
    std::move(finish)(std::exchange(failure_, absl::OkStatus()));
  }

 private:
  struct Visit {
    std::string id;
    Clock::time_point start;
    std::shared_ptr<const ServedModel> model;
  };

  void AcceptParsed(std::shared_ptr<const Request> request, Accepted accepted) override {
    const Clock::time_point start = Clock::now();
    Restart();
    failure_ = UnlessOutOfMemory([&] { return Take(request); });
    visit_ = {request->as<ModelInferRequest>().id(), start, model_};
    // An idle stream must not keep a version in memory.
    if (!setting().unary) Restart();
    std::move(accepted)(absl::OkStatus());
  }

  absl::Status Take(const std::shared_ptr<const Request>& request) {
    auto& message = static_cast<ModelInferRequest&>(*request->message);
    RETURN_IF_ERROR(PinModel(ModelName::Join(message.model_name(), message.model_version())));
    ASSIGN_OR_RETURN(const bool explains, SettleOutputs(message, *model_));
    v1::Batch& batch = *google::protobuf::Arena::Create<v1::Batch>(message.GetArena());
    RETURN_IF_ERROR(TakeTensors(message, *model_, batch));
    ASSIGN_OR_RETURN(Query query, BeginQuery(request, model_->schema(), {}, batch, true, false));
    query.work = {explains ? Task::kExplain : Task::kPredict};
    query.engines = model_->plain();
    query.row_nanoseconds = model_->cost->RowNanoseconds(Task::kPredict);
    if (explains) {
      ASSIGN_OR_RETURN(Recipe recipe, Recipe::Resolve(*model_, {}, nullptr, nullptr));
      ASSIGN_OR_RETURN(query.engines, PrepareEngines(recipe, {}, query.rows.count));
      query.row_nanoseconds = RowNanoseconds(*model_, recipe, query.engines.get());
      query.recipe = std::make_shared<const Recipe>(std::move(recipe));
    }
    query.room = {std::max<int64_t>(1, kMaxReplyBytes / TensorRowBytes(*model_, explains)),
                  model_->plan().outputs()};
    return Adopt(std::move(query));
  }

  bool AnswersWhole() const override { return true; }
  bool CanBeStreamed() const override { return false; }

  absl::Status CheckReply(const Query& query) const override {
    const int64_t bytes = std::min(kMostAnswerBytes, backend().admission.limit().bytes);
    const int64_t most = bytes / TensorRowBytes(*model_, query.recipe != nullptr);
    if (query.rows.count <= most) return absl::OkStatus();
    return absl::OutOfRangeError(absl::StrCat("answering ", query.rows.count,
                                              " rows would take over ", bytes >> 20,
                                              " MiB; send at most ", most, " at a time"));
  }

  absl::StatusOr<Replies> Answer(const Query& query, int64_t first, int64_t count,
                                 Results results) override {
    const Timing timing = results.timing;
    ASSIGN_OR_RETURN(const Answers answers, Answers::Finish(query, first, std::move(results)));
    auto reply = std::make_unique<ModelInferResponse>();
    WriteTensors(query.request->as<ModelInferRequest>(), answers, *reply);
    Usage& usage = query.model->usage;
    usage.rows += count;
    usage.queue.Add(timing.queue);
    usage.transfer.Add(timing.transfer);
    usage.compute.Add(timing.compute);
    Replies replies;
    replies.messages.push_back(std::move(reply));
    return replies;
  }

  void Tally(const Visit& visit, const absl::Status& status) const {
    if (visit.model != nullptr) {
      Usage& usage = visit.model->usage;
      (status.ok() ? usage.successes : usage.failures).Add(Clock::now() - visit.start);
      usage.last_unix_ms = absl::ToUnixMillis(absl::Now());
    }
    if (setting().unary) return;
    backend().Record("ModelInfer", caller(), visit.model == nullptr ? nullptr : &visit.model->id(),
                     status.code(), visit.start);
  }

  static absl::StatusOr<Replies> ForStream(const Visit& visit, absl::StatusOr<Replies> outcome) {
    auto wrapped = std::make_unique<ModelStreamInferResponse>();
    ModelInferResponse& reply = *wrapped->mutable_infer_response();
    Replies replies;
    if (outcome.ok()) {
      reply = std::move(static_cast<ModelInferResponse&>(*outcome->messages.front()));
      replies.held = std::move(outcome->held);
    } else {
      wrapped->set_error_message(outcome.status().message());
      reply.set_id(visit.id);
    }
    (*reply.mutable_parameters())["triton_final_response"].set_bool_param(true);
    replies.messages.push_back(std::move(wrapped));
    return replies;
  }

  // Of the request whose piece is next.
  Visit visit_;
  absl::Status failure_;
};

}  // namespace

std::unique_ptr<Call> MakeTensorCall(Call::Setting setting) {
  return std::make_unique<TensorCall>(std::move(setting));
}

}  // namespace understory
