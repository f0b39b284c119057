// Predict, Explain and Summarize.
#include <mutex>
#include <optional>

#include "absl/hash/hash.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/util/message_differencer.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/builder.h"
#include "models/batch/extras.h"
#include "models/batch/labels.h"
#include "server/model/prepare.h"
#include "server/rpc/replies.h"
#include "server/rpc/room.h"
#include "server/rpc/rows_call.h"
#include "server/rpc/sequences.h"
#include "server/rpc/summary.h"

namespace understory {
namespace {

constexpr uint32_t kUsualSummaryPairs = 10;

uint64_t HashOf(const google::protobuf::Message& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream coded(&sink);
    coded.SetSerializationDeterministic(true);
    static_cast<void>(message.SerializeToCodedStream(&coded));
  }
  return absl::HashOf(bytes);
}

// Gives records the labels and weights that a batch would carry. The rows own the result.
absl::Status AddExtras(const Values& labels, std::span<const double> weights, Query& query) {
  if (labels.empty() && weights.empty()) return absl::OkStatus();
  if (query.records == nullptr) return Invalid("a batch carries its own labels and weights");
  const auto batch = std::make_shared<v1::Batch>();
  batch->set_rows(query.rows.count);
  if (!labels.empty() && labels.size() != query.rows.count) {
    return Invalid("there are ", Count(labels.size(), "label"), " for ",
                   Count(query.rows.count, "record"));
  }
  for (const google::protobuf::Value& label : labels) {
    RETURN_IF_ERROR(At(AppendUntyped(label, *batch->mutable_labels()->mutable_text()), "labels"));
  }
  if (!weights.empty()) SetNumbers(*batch->mutable_weights(), weights);
  ASSIGN_OR_RETURN(query.rows.extras,
                   ViewExtras(*batch, query.model->plan().outputs(), query.first_row));
  query.rows.extras.owner = batch;
  return absl::OkStatus();
}

absl::Status ResolveLabels(Query& query) {
  return ResolveLabels(query.model->facts.classes, query.model->plan().outputs(), query.first_row,
                       query.rows);
}

class PredictCall final : public RowsCall {
 public:
  explicit PredictCall(Setting setting)
      : RowsCall(std::move(setting), v1::PredictRequest::default_instance()) {}

 private:
  void AcceptParsed(std::shared_ptr<const Request> request, Accepted accepted) override {
    std::move(accepted)(UnlessOutOfMemory([&] {
      const auto& message = request->as<v1::PredictRequest>();
      RETURN_IF_ERROR(PinModel(message.model()));
      if (model_->facts.library.empty()) {
        return Invalid("this is preprocessing alone, and has no trees");
      }
      ASSIGN_OR_RETURN(Query query,
                       BeginQuery(request, model_->schema(), message.records(), message.batch(),
                                  message.has_batch(), message.keep_going()));
      query.sequences = message.sequences();
      query.work = {Task::kPredict, message.reproducible()};
      query.engines = model_->plain();
      query.row_nanoseconds = model_->cost->RowNanoseconds(Task::kPredict);
      RETURN_IF_ERROR(CheckSequenceOptions(query));
      ASSIGN_OR_RETURN(query.room, RoomFor(query));
      return Adopt(std::move(query));
    }));
  }

  absl::StatusOr<Replies> Answer(const Query& query, int64_t first, int64_t /*count*/,
                                 Results results) override {
    return MakeReplies(query, first, std::move(results));
  }
};

// A call whose first request sets a recipe for all.
template <typename Message>
class ExplainingCall : public RowsCall {
 public:
  explicit ExplainingCall(Setting setting)
      : RowsCall(std::move(setting), Message::default_instance()) {}

 protected:
  virtual absl::StatusOr<Recipe> Resolve(const Message& message) const = 0;
  // Fills in what only this kind of call knows of the query, its room included.
  virtual absl::Status Complete(const Message& message, Query& query) = 0;

  std::shared_ptr<const Recipe> recipe_;
  std::shared_ptr<const Engines> engines_;

 private:
  void AcceptParsed(std::shared_ptr<const Request> request, Accepted accepted) final {
    absl::Status status = Settle(request->as<Message>());
    if (status.ok() && engines_ == nullptr) status = Classify(Admission::Kind::kBulk);
    if (!status.ok()) return std::move(accepted)(status);
    if (engines_ != nullptr) {
      return std::move(accepted)(UnlessOutOfMemory([&] { return Take(request); }));
    }
    RunSlowly(backend().preparing, [this, request] { return Take(request); }, std::move(accepted));
  }

  // Pins the model and the recipe, or holds a later request to them.
  absl::Status Settle(const Message& message) {
    RETURN_IF_ERROR(PinModel(message.model()));
    if (recipe_ == nullptr) {
      ASSIGN_OR_RETURN(Recipe recipe, Resolve(message));
      recipe_ = std::make_shared<const Recipe>(std::move(recipe));
      engines_ = FindPrepared(*model_, *recipe_);
      if (!setting().unary) first_ = OptionsOf(message);
      return absl::OkStatus();
    }
    Message repeated = OptionsOf(message);
    if (repeated.ByteSizeLong() == 0) return absl::OkStatus();
    if (!message.has_options() && first_.has_options()) {
      *repeated.mutable_options() = first_.options();
    }
    if (google::protobuf::util::MessageDifferencer::Equals(repeated, first_)) {
      return absl::OkStatus();
    }
    return Invalid("a stream keeps its first request's options, pairs and reasons; open another");
  }

  static Message OptionsOf(const Message& message) {
    Message options;
    if (message.has_options()) *options.mutable_options() = message.options();
    if (message.options().has_background()) {
      // Its rows may be many, and a stream keeps this, so a hash stands for it.
      options.mutable_options()->clear_background();
      options.mutable_options()->mutable_background()->set_seed(
          HashOf(message.options().background()));
    }
    if (message.has_pairs()) *options.mutable_pairs() = message.pairs();
    if constexpr (requires { message.reasons(); }) {
      if (message.has_reasons()) *options.mutable_reasons() = message.reasons();
    }
    return options;
  }

  absl::Status Take(const std::shared_ptr<const Request>& request) {
    const Message& message = request->as<Message>();
    ASSIGN_OR_RETURN(Query query,
                     BeginQuery(request, model_->schema(), message.records(), message.batch(),
                                message.has_batch(), message.keep_going()));
    query.work = {Task::kExplain, message.reproducible()};
    query.recipe = recipe_;
    RETURN_IF_ERROR(Complete(message, query));
    if (recipe_->unit != Unit::kMargin && query.rows.extras.base_margins) {
      return Invalid(
          "with base margins, which a background lacks, only the margin can be explained");
    }
    if (NeedsTargets(recipe_->unit) && query.rows.count > 0 && !query.rows.extras.targets) {
      return Invalid("contributions to the loss need each row's label");
    }
    if (engines_ == nullptr) RETURN_IF_ERROR(PrepareFor(message, query));
    query.engines = engines_;
    query.row_nanoseconds = RowNanoseconds(*model_, *recipe_, engines_.get());
    return Adopt(std::move(query));
  }

  absl::Status PrepareFor(const Message& message, Query& query) {
    query.row_nanoseconds = RowNanoseconds(*model_, *recipe_, nullptr);
    RETURN_IF_ERROR(CheckSize(query));
    // A reproducible row must get the same kernel alone as in any batch.
    const int64_t rows = setting().unary && !message.reproducible() ? query.rows.count : INT32_MAX;
    ASSIGN_OR_RETURN(engines_, PrepareEngines(*recipe_, message.options().background(), rows));
    return absl::OkStatus();
  }

  Message first_;
};

class ExplainCall final : public ExplainingCall<v1::ExplainRequest> {
 public:
  using ExplainingCall::ExplainingCall;

 private:
  absl::StatusOr<Recipe> Resolve(const v1::ExplainRequest& message) const override {
    return Recipe::Resolve(*model_, message.options(),
                           message.has_pairs() ? &message.pairs() : nullptr,
                           message.has_reasons() ? &message.reasons() : nullptr);
  }

  absl::Status Complete(const v1::ExplainRequest& message, Query& query) override {
    query.sequences = message.sequences();
    RETURN_IF_ERROR(AddExtras(message.labels(), {}, query));
    if (NeedsTargets(recipe_->unit)) RETURN_IF_ERROR(ResolveLabels(query));
    RETURN_IF_ERROR(CheckSequenceOptions(query));
    ASSIGN_OR_RETURN(query.room, RoomFor(query));
    return absl::OkStatus();
  }

  absl::StatusOr<Replies> Answer(const Query& query, int64_t first, int64_t /*count*/,
                                 Results results) override {
    return MakeReplies(query, first, std::move(results));
  }
};

class SummarizeCall final : public ExplainingCall<v1::SummarizeRequest> {
 public:
  using ExplainingCall::ExplainingCall;

  // One at a time, sums are added in the order of their rows.
  size_t MostPiecesAtOnce() const override {
    return reproducible_ ? 1 : RowsCall::MostPiecesAtOnce();
  }

  void Conclude(Done done) override {
    std::move(done)([&]() -> absl::StatusOr<Replies> {
      if (recipe_ == nullptr) {
        return Invalid("there was no request, so there is nothing to summarize");
      }
      ASSIGN_OR_RETURN(v1::SummarizeResponse response,
                       summary_.Write(*model_, *recipe_, *engines_));
      Replies replies;
      replies.messages.push_back(std::make_unique<v1::SummarizeResponse>(std::move(response)));
      return replies;
    }());
  }

 private:
  absl::StatusOr<Recipe> Resolve(const v1::SummarizeRequest& message) const override {
    v1::PairOptions pairs = message.pairs();
    if (pairs.top() == 0) pairs.set_top(kUsualSummaryPairs);
    return Recipe::Resolve(*model_, message.options(), message.has_pairs() ? &pairs : nullptr,
                           nullptr);
  }

  absl::Status Complete(const v1::SummarizeRequest& message, Query& query) override {
    reproducible_ = message.reproducible();
    RETURN_IF_ERROR(AddExtras(
        message.labels(),
        {message.weights().data(), message.weights().data() + message.weights_size()}, query));
    RETURN_IF_ERROR(ResolveLabels(query));
    const bool labelled = query.rows.extras.targets.has_value();
    if (query.rows.count > 0 && labelled != labelled_.value_or(labelled)) {
      return Invalid("row ", query.first_row + 1,
                     ": either all of a summary's rows have labels, or none");
    }
    if (query.rows.count > 0) labelled_ = labelled;
    ASSIGN_OR_RETURN(query.room, RoomForSummary(query));
    return absl::OkStatus();
  }

  absl::StatusOr<Replies> Answer(const Query& query, int64_t first, int64_t /*count*/,
                                 Results results) override {
    ASSIGN_OR_RETURN(const Answers answers, Answers::Finish(query, first, std::move(results)));
    const Summary piece(answers);
    const std::scoped_lock lock(mutex_);
    summary_.Add(piece);
    return Replies();
  }

  bool reproducible_ = false;
  std::optional<bool> labelled_;
  std::mutex mutex_;
  Summary summary_;
};

}  // namespace

std::unique_ptr<Call> MakePredictCall(Call::Setting setting) {
  return std::make_unique<PredictCall>(std::move(setting));
}

std::unique_ptr<Call> MakeExplainCall(Call::Setting setting) {
  return std::make_unique<ExplainCall>(std::move(setting));
}

std::unique_ptr<Call> MakeSummarizeCall(Call::Setting setting) {
  return std::make_unique<SummarizeCall>(std::move(setting));
}

}  // namespace understory
