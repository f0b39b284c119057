// The calls WhatIf and Recourse. Each first scores its rows as they were sent, which rejects any
// that are bad. It then works out the curves, or searches for recourse, for each of the others.
#include <algorithm>
#include <chrono>
#include <optional>

#include "models/base/status.h"
#include "server/calls/rows_call.h"
#include "server/what_if/curves.h"
#include "server/what_if/search.h"

namespace understory {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kUsualSeconds = 1;
constexpr double kMostSeconds = 86'400;
constexpr uint32_t kUsualAlternatives = 2;
constexpr uint32_t kMostAlternatives = 10;
// For sizing queues. Most searches take far less than they may.
constexpr double kUsualSearchNanoseconds = 20e6;
constexpr int64_t kSearchBytes = 1 << 20;

// A call whose requests each bring their own options.
template <typename Message, typename Options>
class VaryingCall : public RowsCall {
 public:
  explicit VaryingCall(Setting setting)
      : RowsCall(std::move(setting), Message::default_instance()) {}

 protected:
  // Reads the options, and sets the query's estimated work and the capacity of its replies.
  virtual absl::StatusOr<Options> Resolve(const Message& message, HeldQuery& query) = 0;

  static const Options& OptionsOf(const HeldQuery& query) {
    return *static_cast<const Options*>(query.options.get());
  }

  absl::StatusOr<Messages> AsMessages(std::unique_ptr<google::protobuf::Message> reply,
                                      const ScoredRows& scored) const {
    return IfItFits(std::move(reply),
                    scored.count() > 1 ? "send fewer rows, or use the streaming call"
                                       : "it is for one row, so vary fewer columns or categories");
  }

 private:
  void AcceptParsed(std::shared_ptr<const Request> request, Accepted accepted) final {
    std::move(accepted)(UnlessOutOfMemory([&] {
      const auto& message = request->as<Message>();
      RETURN_IF_ERROR(PinModelWithTrees(message.model()));
      ASSIGN_OR_RETURN(HeldQuery query, BindRows(request, message, model_->scorer().schema()));
      RETURN_IF_ERROR(what_if::CheckCanVary(query.rows));
      query.observed = false;
      RETURN_IF_ERROR(model_->scorer().Accept(query));
      query.on_gpu = false;
      ASSIGN_OR_RETURN(Options options, Resolve(message, query));
      query.options = std::make_shared<const Options>(std::move(options));
      // A stream's rows are answered one by one, so that they are worked on side by side.
      query.capacity.rows = AnswersWhole() ? std::max<int64_t>(query.capacity.rows, 1) : 1;
      return Enqueue(std::move(query));
    }));
  }
};

class WhatIfCall final : public VaryingCall<v1::WhatIfRequest, what_if::VariedColumns> {
 public:
  using VaryingCall::VaryingCall;

 private:
  absl::StatusOr<what_if::VariedColumns> Resolve(const v1::WhatIfRequest& message,
                                                 HeldQuery& query) override {
    const Scorer& scorer = model_->scorer();
    ASSIGN_OR_RETURN(auto columns,
                     what_if::ColumnsForCurves(scorer, message.vary(), message.limits()));
    const what_if::CurveCosts costs = what_if::CurveCosts::Of(scorer, columns);
    query.row_nanoseconds = costs.finding_nanoseconds + costs.row_nanoseconds;
    query.capacity.rows = kMaxReplyBytes / costs.reply_bytes;
    RETURN_IF_ERROR(Claim(kind(), what_if::kSweepingBytes));
    return columns;
  }

  int64_t RowBytes(const HeldQuery& query) const override {
    return what_if::CurveCosts::Of(query.model->scorer(), OptionsOf(query)).held_bytes;
  }

  void FollowUp(const HeldQuery& query, ScoredRows scored, OnMessages done) override {
    const auto curves = std::make_shared<what_if::Curves>(query.model->scorer(), OptionsOf(query));
    const auto rows = std::make_shared<const ScoredRows>(std::move(scored));
    const auto write = [this, &query, curves, rows] {
      auto reply = std::make_unique<v1::WhatIfResponse>();
      WriteHeading(*query.model, *rows, true, *reply);
      for (int64_t row = 0; row < rows->count(); ++row) {
        curves->WriteRow(*rows, row, *reply->add_results()->mutable_curves());
      }
      return AsMessages(std::move(reply), *rows);
    };
    curves->FindEach(*rows, cancelled_flag(),
                     [write, done = std::move(done)](const absl::Status& status) mutable {
                       std::move(done)(status.ok() ? UnlessOutOfMemory(write) : status);
                     });
  }
};

struct RecourseOptions {
  what_if::VariedColumns columns;
  what_if::Goal goal;
  uint32_t alternatives = 0;
  std::chrono::duration<double> time{};  // For each row.
};

std::optional<Interval> RangeOf(bool has_min, double min, bool has_max, double max) {
  if (!has_min && !has_max) return std::nullopt;
  return Interval{has_min ? min : -HUGE_VAL, has_max ? max : HUGE_VAL};
}

what_if::Goal::Options GoalIn(const v1::RecourseRequest& message) {
  return {message.to(),
          RangeOf(message.has_min_prediction(), message.min_prediction(),
                  message.has_max_prediction(), message.max_prediction()),
          message.has_output() ? std::optional(message.output()) : std::nullopt,
          RangeOf(message.has_min_score(), message.min_score(), message.has_max_score(),
                  message.max_score())};
}

// Searches a piece's rows for recourse, one after another, and gathers the reply.
class Searches {
 public:
  Searches(const HeldQuery& query, const RecourseOptions& options, ScoredRows scored,
           Clock::time_point deadline)
      : scored(std::move(scored)), query_(query), options_(options), deadline_(deadline) {
    WriteHeading(*query.model, this->scored, true, *reply);
    for (const what_if::VariedColumn& column : options.columns) {
      (*reply->mutable_limits())[column.column().name] = column.variation;
    }
  }

  // Does a little of the work. Returns false once every row has its answer.
  absl::StatusOr<bool> Step() {
    const int64_t row = reply->results_size();
    if (row == scored.count()) return false;
    if (scored.Rejected(row)) {
      reply->add_results();
    } else if (!search_) {
      // Each row gets its share of the time that the call has left.
      const Clock::time_point now = Clock::now();
      end_ = now + std::min(std::chrono::duration_cast<Clock::duration>(options_.time),
                            (deadline_ - now) / (scored.count() - row));
      search_.emplace(query_.model->scorer(), options_.columns, options_.goal, query_,
                      scored.first + row, options_.alternatives);
    } else {
      ASSIGN_OR_RETURN(const bool more, search_->Step());
      if (more && Clock::now() < end_) return true;
      *reply->add_results() = std::move(*search_).Finish();
      search_.reset();
    }
    return true;
  }

  const ScoredRows scored;
  std::unique_ptr<v1::RecourseResponse> reply = std::make_unique<v1::RecourseResponse>();

 private:
  const HeldQuery& query_;
  const RecourseOptions& options_;
  const Clock::time_point deadline_;
  std::optional<what_if::Search> search_;
  Clock::time_point end_;
};

class RecourseCall final : public VaryingCall<v1::RecourseRequest, RecourseOptions> {
 public:
  using VaryingCall::VaryingCall;

 private:
  absl::StatusOr<RecourseOptions> Resolve(const v1::RecourseRequest& message,
                                          HeldQuery& query) override {
    const Scorer& scorer = model_->scorer();
    const v1::Model& about = model_->description();
    ASSIGN_OR_RETURN(const auto goal, what_if::Goal::Resolve(scorer.model(), GoalIn(message)));
    ASSIGN_OR_RETURN(auto columns, what_if::ColumnsForRecourse(
                                       scorer, about.has_recourse() ? &about.recourse() : nullptr,
                                       message.vary(), message.limits()));
    const uint32_t alternatives =
        message.has_alternatives() ? message.alternatives() : kUsualAlternatives;
    if (alternatives > kMostAlternatives) {
      return Invalid("alternatives must be at most ", kMostAlternatives);
    }
    const double most = std::min(env().options.max_work_seconds, kMostSeconds);
    const double seconds =
        message.has_seconds() ? message.seconds() : std::min(kUsualSeconds, most);
    if (!(seconds > 0 && seconds <= most)) {
      return Invalid("seconds must be above 0, and at most ", most);
    }
    if (AnswersWhole() && query.rows.count > 1 &&
        seconds * query.rows.count > env().most_unary_seconds) {
      return absl::OutOfRangeError(
          absl::StrCat(query.rows.count, " rows could take ", seconds * query.rows.count,
                       " s, and the limit is ", env().most_unary_seconds, "; send fewer rows",
                       CanBeStreamed() ? ", use the streaming call," : "", " or lower seconds"));
    }
    query.row_nanoseconds = std::min(kUsualSearchNanoseconds, seconds * 1e9);
    RecourseOptions options{std::move(columns), goal, alternatives,
                            std::chrono::duration<double>(seconds)};
    query.capacity.rows = kMaxReplyBytes / ReplyBytes(*model_, options);
    RETURN_IF_ERROR(Claim(Admission::Kind::kBulk, kSearchBytes));
    return options;
  }

  // About the most for one row.
  static int64_t ReplyBytes(const ServedModel& model, const RecourseOptions& options) {
    const int64_t change = 2 * (model.longest_name() + 50);
    return (options.alternatives + int64_t{1}) *
           (std::ssize(options.columns) * change + 8 * model.scorer().outputs() + change);
  }

  int64_t RowBytes(const HeldQuery& query) const override {
    return 6 * ReplyBytes(*query.model, OptionsOf(query));
  }

  void FollowUp(const HeldQuery& query, ScoredRows scored, OnMessages done) override {
    // A fifth of the time is left for the reply to arrive in.
    const Clock::time_point now = Clock::now();
    const Clock::duration left = (is_unary() ? caller().deadline : Clock::time_point::max()) - now;
    const auto searches =
        std::make_shared<Searches>(query, OptionsOf(query), std::move(scored), now + left / 5 * 4);
    what_if::TakeTurns(
        env().resources.devices, cancelled_flag(), [searches] { return searches->Step(); },
        [this, searches, done = std::move(done)](const absl::Status& status) mutable {
          std::move(done)(status.ok() ? AsMessages(std::move(searches->reply), searches->scored)
                                      : status);
        });
  }
};

}  // namespace

std::unique_ptr<Call> MakeWhatIfCall(Call::Setting setting) {
  return std::make_unique<WhatIfCall>(std::move(setting));
}

std::unique_ptr<Call> MakeRecourseCall(Call::Setting setting) {
  return std::make_unique<RecourseCall>(std::move(setting));
}

}  // namespace understory
