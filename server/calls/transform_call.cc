// The call Transform, which turns columns into features or, to decode, features into columns.
#include <optional>

#include "models/base/status.h"
#include "server/calls/rows_call.h"
#include "server/scheduler/overload.h"
#include "understory/v1/training.pb.h"

namespace understory {
namespace {

constexpr double kDecodeNanoseconds = 200;  // For each cell.
constexpr double kLoadByteNanoseconds = 20;
// Loading a state takes this many times its size, for a moment.
constexpr int64_t kLoadingFactor = 4;

class TransformCall final : public RowsCall {
 public:
  explicit TransformCall(Setting setting)
      : RowsCall(std::move(setting), v1::TransformRequest::default_instance()) {}

 private:
  Recorded recorded() const override { return Recorded::kNothing; }

  void AcceptParsed(std::shared_ptr<const Request> request, Accepted accepted) override {
    const auto& message = request->as<v1::TransformRequest>();
    if (!message.has_preprocessing()) {
      return std::move(accepted)(UnlessOutOfMemory([&] {
        RETURN_IF_ERROR(PinModel(message.model()));
        return AcceptRows(request);
      }));
    }
    const absl::Status status =
        !is_first_request() ? Invalid("only a stream's first request may bring preprocessing")
        : !message.model().empty()
            ? Invalid("the request has both a model and preprocessing; send one")
            : Claim(Admission::Kind::kBulk);
    if (!status.ok()) return std::move(accepted)(status);
    const int64_t bytes = message.preprocessing().SpaceUsedLong();
    const auto load = [this, &message, bytes](GoOn /*go_on*/) {
      return LoadState(message.preprocessing(), bytes);
    };
    auto accept = [this, request,
                   accepted = std::move(accepted)](const absl::Status& loaded) mutable {
      std::move(accepted)(loaded.ok() ? UnlessOutOfMemory([&] { return AcceptRows(request); })
                                      : loaded);
    };
    Prepare(kLoadByteNanoseconds * bytes, load, std::move(accept));
  }

  absl::Status LoadState(const v1::Preprocessing& state, int64_t bytes) {
    Resources resources = env().resources;
    resources.memory = resources.prepared;  // The models' own room is never lent to a caller.
    Reservation loading(resources.memory);
    RETURN_IF_ERROR(At(understory::Claim(loading, kLoadingFactor * bytes), "preprocessing"));
    const ServedModel::Loaded model = ServedModel::Load(state, {}, resources);
    RETURN_IF_ERROR(Retryable(At(model.status(), "preprocessing")));
    model_ = *model;
    NotePreparedMemory();
    return absl::OkStatus();
  }

  absl::Status AcceptRows(const std::shared_ptr<const Request>& request) {
    const auto& message = request->as<v1::TransformRequest>();
    const Transformer& transformer = model_->transformer();
    if (message.targets() && !transformer.label()) {
      return absl::FailedPreconditionError(
          "there are no targets, since this state was fitted without a label");
    }
    RETURN_IF_ERROR(transformer.CheckIsExact());
    if (message.decode()) return AcceptToDecode(request);
    ASSIGN_OR_RETURN(HeldQuery query, BindRows(request, message, transformer.schema()));
    if (message.targets()) {
      const Schema& schema = transformer.label()->schema();
      ASSIGN_OR_RETURN(query.labels, At(BindTo(schema, query, false), "for the targets"));
    }
    transformer.Accept(query);
    ASSIGN_OR_RETURN(query.capacity, CapacityForFeatures(*model_, query));
    return Enqueue(std::move(query));
  }

  // Decoding runs on the host, so its query has no engines.
  absl::Status AcceptToDecode(const std::shared_ptr<const Request>& request) {
    const auto& message = request->as<v1::TransformRequest>();
    const Transformer& transformer = model_->transformer();
    if (message.keep_going()) return Invalid("decoding cannot keep going");
    if (transformer.state().columns().empty()) {
      return absl::FailedPreconditionError("this model has no preprocessing.json to undo");
    }
    std::optional<Decoder>& decoder = decoders_[message.targets()];
    if (!decoder) {
      ASSIGN_OR_RETURN(
          decoder, Decoder::Create(transformer.state(), transformer.schema(), message.targets()));
    }
    ASSIGN_OR_RETURN(HeldQuery query, BindRows(request, message, decoder->inputs()));
    query.row_nanoseconds = kDecodeNanoseconds * transformer.schema().size();
    ASSIGN_OR_RETURN(query.capacity, CapacityForDecoded(*model_, query, *decoder));
    return Enqueue(std::move(query));
  }

  void Compute(const HeldQuery& query, const Piece& piece, OnMessages done) override {
    if (query.engines != nullptr) return RowsCall::Compute(query, piece, std::move(done));
    const Decoder& decoder = *decoders_[query.request->as<v1::TransformRequest>().targets()];
    env().resources.devices.Post([&query, &decoder, piece, done = std::move(done)]() mutable {
      std::move(done)(UnlessOutOfMemory(
          [&] { return WriteDecoded(*query.model, query, decoder, piece.first, piece.count); }));
    });
  }

  absl::StatusOr<Messages> Answer(const HeldQuery& query, ScoredRows scored) override {
    return WriteFeatures(*query.model, scored, query.labels);
  }

  std::optional<Decoder> decoders_[2];  // Without the label, and with it.
};

}  // namespace

std::unique_ptr<Call> MakeTransformCall(Call::Setting setting) {
  return std::make_unique<TransformCall>(std::move(setting));
}

}  // namespace understory
