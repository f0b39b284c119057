// The calls Predict, Explain and Summarize, which turn their requests into queries for the scorer.
#include <optional>

#include "absl/hash/hash.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/util/message_differencer.h"
#include "models/base/mutex.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "server/calls/record_extras.h"
#include "server/calls/rows_call.h"
#include "server/what_if/curves.h"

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

absl::StatusOr<GroupOptions> GroupOptionsOf(const v1::SequenceOptions& options) {
  if (!v1::SequenceOptions::Level_IsValid(options.totals())) {
    return Invalid("sequences.totals is not a Level");
  }
  return GroupOptions{options.ranks(), static_cast<GroupOptions::Level>(options.totals()),
                      options.mean()};
}

class PredictCall final : public RowsCall {
 public:
  explicit PredictCall(Setting setting)
      : RowsCall(std::move(setting), v1::PredictRequest::default_instance()) {}

 private:
  void AcceptParsed(std::shared_ptr<const Request> request, Accepted accepted) override {
    std::move(accepted)(UnlessOutOfMemory([&] {
      const auto& message = request->as<v1::PredictRequest>();
      RETURN_IF_ERROR(PinModelWithTrees(message.model()));
      ASSIGN_OR_RETURN(HeldQuery query, BindRows(request, message, model_->scorer().schema()));
      query.reproducible = message.reproducible();
      ASSIGN_OR_RETURN(query.groups, GroupOptionsOf(message.sequences()));
      RETURN_IF_ERROR(model_->scorer().Accept(query));
      ASSIGN_OR_RETURN(query.capacity, CapacityFor(*model_, query));
      return Enqueue(std::move(query));
    }));
  }
};

// A call whose first request says how all of its rows are explained.
template <typename Message>
class ExplainingCall : public RowsCall {
 public:
  explicit ExplainingCall(Setting setting)
      : RowsCall(std::move(setting), Message::default_instance()) {}

 protected:
  using Settings = std::shared_ptr<const ExplainSettings>;

  virtual absl::StatusOr<Settings> Resolve(const Message& message) const = 0;
  // Adds the fields that only this kind of request has to the query. It then calls Scorer::Accept,
  // and sets the capacity of the query's replies.
  virtual absl::Status Complete(const Message& message, HeldQuery& query) = 0;

  bool KeepsFirstOptions() const final { return true; }

  Settings settings_;
  std::shared_ptr<const Engines> engines_;

 private:
  void AcceptParsed(std::shared_ptr<const Request> request, Accepted accepted) final {
    absl::StatusOr<HeldQuery> query = UnlessOutOfMemory([&] { return MakeQuery(request); });
    if (!query.ok()) return std::move(accepted)(query.status());
    engines_ = query->engines;
    if (engines_ != nullptr && engines_->memory != nullptr) NotePreparedMemory();
    if (engines_ != nullptr) return std::move(accepted)(Enqueue(*std::move(query)));
    absl::Status status = CheckSize(*query);
    if (status.ok()) status = Claim(Admission::Kind::kBulk);
    if (!status.ok()) return std::move(accepted)(status);
    const auto held = std::make_shared<HeldQuery>(*std::move(query));
    const auto prepare = [this, held](GoOn go_on) {
      const v1::Background& sent = held->request->template as<Message>().options().background();
      return model_->scorer().Prepare(*held, sent, !setting().unary, go_on);
    };
    auto enqueue = [this, held,
                    accepted = std::move(accepted)](const absl::Status& prepared) mutable {
      engines_ = held->engines;
      NotePreparedMemory();
      std::move(accepted)(prepared.ok() ? Enqueue(std::move(*held)) : prepared);
    };
    Prepare(PreparingNanoseconds(*settings_), prepare, std::move(enqueue));
  }

  absl::StatusOr<HeldQuery> MakeQuery(const std::shared_ptr<const Request>& request) {
    const Message& message = request->as<Message>();
    RETURN_IF_ERROR(PinModelWithTrees(message.model()));
    RETURN_IF_ERROR(PinSettings(message));
    ASSIGN_OR_RETURN(HeldQuery query, BindRows(request, message, model_->scorer().schema()));
    query.reproducible = message.reproducible();
    query.explain = settings_;
    query.engines = engines_;
    RETURN_IF_ERROR(Complete(message, query));
    return query;
  }

  // Takes the first request's settings. A later request must repeat them, or leave them out.
  absl::Status PinSettings(const Message& message) {
    if (settings_ == nullptr) {
      ASSIGN_OR_RETURN(settings_, Resolve(message));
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

  Message first_;  // The first request's options.
};

class ExplainCall final : public ExplainingCall<v1::ExplainRequest> {
 public:
  using ExplainingCall::ExplainingCall;

 private:
  absl::StatusOr<Settings> Resolve(const v1::ExplainRequest& message) const override {
    return model_->scorer().Resolve(message.options(),
                                    message.has_pairs() ? &message.pairs() : nullptr,
                                    message.has_reasons() ? &message.reasons() : nullptr);
  }

  absl::Status Complete(const v1::ExplainRequest& message, HeldQuery& query) override {
    query.feature_values = message.feature_values() && query.records == nullptr;
    query.reason_table = message.reason_table() && query.records == nullptr;
    RETURN_IF_ERROR(AddExtras(message.labels(), {}, "", query));
    ASSIGN_OR_RETURN(query.groups, GroupOptionsOf(message.sequences()));
    RETURN_IF_ERROR(model_->scorer().Accept(query));
    ASSIGN_OR_RETURN(query.capacity, CapacityFor(*model_, query));
    return absl::OkStatus();
  }
};

class SummarizeCall final : public ExplainingCall<v1::SummarizeRequest> {
 public:
  using ExplainingCall::ExplainingCall;

  // With one piece at a time, the sums are added in the order of their rows.
  size_t MostPiecesAtOnce() const override {
    return reproducible_ || curves_ ? 1 : RowsCall::MostPiecesAtOnce();
  }

  void Conclude(Done done) override {
    ConcludeWith(UnlessOutOfMemory([&] { return WriteReply(); }), std::move(done));
  }

 private:
  Recorded recorded() const override { return Recorded::kLastReply; }

  absl::StatusOr<Messages> WriteReply() {
    if (settings_ == nullptr) {
      return Invalid("there was no request, so there is nothing to summarize");
    }
    const MutexLock lock(mutex_);
    ASSIGN_OR_RETURN(auto reply,
                     WriteSummary(*model_, *settings_, *engines_, std::move(summaries_)));
    if (curves_) curves_->WriteMeans(*reply->mutable_curves());
    return IfItFits(std::move(reply), "vary fewer columns, or use fewer groups");
  }

  absl::StatusOr<Settings> Resolve(const v1::SummarizeRequest& message) const override {
    v1::PairOptions pairs = message.pairs();
    if (pairs.top() == 0) pairs.set_top(kUsualSummaryPairs);
    return model_->scorer().Resolve(message.options(), message.has_pairs() ? &pairs : nullptr);
  }

  absl::Status Complete(const v1::SummarizeRequest& message, HeldQuery& query) override {
    const Scorer& scorer = model_->scorer();
    reproducible_ = message.reproducible();
    RETURN_IF_ERROR(extras_.Add(message, query));
    ASSIGN_OR_RETURN(query.capacity, CapacityForSummary(*model_, query));
    RETURN_IF_ERROR(scorer.Accept(query));
    return AddCurves(message, query);
  }

  absl::Status AddCurves(const v1::SummarizeRequest& message, HeldQuery& query) {
    const Scorer& scorer = model_->scorer();
    if (is_first_request() && (!message.vary().empty() || !message.limits().empty())) {
      if (message.vary().empty()) {
        return Invalid("there are limits, but no column varies; name the columns in vary");
      }
      ASSIGN_OR_RETURN(varied_,
                       what_if::ColumnsForCurves(scorer, message.vary(), message.limits()));
      curves_.emplace(scorer, varied_);
    }
    if (!curves_) return absl::OkStatus();
    const what_if::CurveCosts costs = what_if::CurveCosts::Of(scorer, varied_);
    query.row_nanoseconds += costs.row_nanoseconds;
    RETURN_IF_ERROR(what_if::CheckCanVary(query.rows));
    return Claim(Admission::Kind::kBulk, costs.held_bytes + what_if::kSweepingBytes);
  }

  void Compute(const HeldQuery& query, const Piece& piece, OnMessages done) override {
    // Two sums for each cell, and the means that the reply makes of them.
    const Shape shape = query.engines->cpu->shape();
    if (!sums_) sums_ = Hold(32 * (shape.outputs * shape.contributors + shape.pairs));
    RowsCall::Compute(query, piece, std::move(done));
  }

  void FollowUp(const HeldQuery& query, ScoredRows scored, OnMessages done) override {
    if (!curves_) return RowsCall::FollowUp(query, std::move(scored), std::move(done));
    auto rows = std::make_unique<ScoredRows>(std::move(scored));
    const ScoredRows& held = *rows;
    curves_->AddToMeans(held, cancelled_flag(),
                        [this, &query, rows = std::move(rows),
                         done = std::move(done)](const absl::Status& status) mutable {
                          if (!status.ok()) return std::move(done)(status);
                          RowsCall::FollowUp(query, std::move(*rows), std::move(done));
                        });
  }

  absl::StatusOr<Messages> Answer(const HeldQuery& /*query*/, ScoredRows scored) override {
    const MutexLock lock(mutex_);
    RETURN_IF_ERROR(summaries_.Add(scored));
    return Messages();
  }

  bool reproducible_ = false;
  TalliedExtras extras_;
  std::optional<Admission::Ticket> sums_;
  what_if::VariedColumns varied_;
  std::optional<what_if::Curves> curves_;
  Mutex mutex_;
  Summaries summaries_ ABSL_GUARDED_BY(mutex_){env().fit_memory};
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
