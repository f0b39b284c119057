// The call Compare. Each piece is scored by the first version and then by the second, and its reply
// lists the rows whose decisions differ. A last reply has the totals.
#include <algorithm>
#include <optional>

#include "models/base/status.h"
#include "models/base/text.h"
#include "server/calls/record_extras.h"
#include "server/calls/rows_call.h"
#include "server/scoring/comparison.h"

namespace understory {
namespace {

constexpr int64_t kUsualBackgroundRows = 100;

bool HasCodes(const v1::Batch& batch) {
  return std::ranges::any_of(batch.columns(),
                             [](const auto& each) { return each.numbers().codes(); }) ||
         std::ranges::any_of(batch.blocks(), [](const auto& each) { return each.dense().codes(); });
}

class CompareCall final : public RowsCall {
 public:
  explicit CompareCall(Setting setting)
      : RowsCall(std::move(setting), v1::CompareRequest::default_instance()) {}

  size_t MostPiecesAtOnce() const override { return 1; }

  void Conclude(Done done) override {
    ConcludeWith(UnlessOutOfMemory([&] { return WriteTotals(); }), std::move(done));
  }

 private:
  // How one version's rows are explained. Both are null if the comparison has no explanations.
  struct Side {
    std::shared_ptr<const ExplainSettings> settings;
    std::shared_ptr<const Engines> engines;
  };
  using Sides = std::array<Side, 2>;
  using Pair = std::array<HeldQuery, 2>;  // The same rows, for each version.

  Recorded recorded() const override { return Recorded::kLastReply; }
  bool KeepsFirstOptions() const override { return true; }

  absl::StatusOr<Messages> WriteTotals() {
    if (!comparison_) return Invalid("there are no rows, so there is nothing to compare");
    auto reply = NewReply();
    if (sides_[0].settings != nullptr) {
      reply->set_unit(sides_[0].settings->options.unit());
      reply->set_rescaled(sides_[0].settings->rescaled || sides_[1].settings->rescaled);
    }
    std::move(*comparison_).Finish(*reply->mutable_all(), *reply->mutable_groups());
    return IfItFits(std::move(reply), "use fewer groups");
  }

  std::unique_ptr<v1::CompareResponse> NewReply() const {
    auto reply = std::make_unique<v1::CompareResponse>();
    *reply->mutable_before() = model_->id();
    *reply->mutable_after() = other_->id();
    return reply;
  }

  void AcceptParsed(std::shared_ptr<const Request> request, Accepted accepted) override {
    if (is_first_request()) first_request_ = request;
    const auto pair = std::make_shared<Pair>();
    absl::Status status = UnlessOutOfMemory([&] { return BindBoth(request, *pair); });
    if (status.ok()) status = Claim(Admission::Kind::kBulk);
    if (!status.ok() || (*pair)[0].rows.count == 0) return std::move(accepted)(status);
    auto enqueue = [this, pair, accepted = std::move(accepted)](const absl::Status& ready) mutable {
      std::move(accepted)(ready.ok() ? UnlessOutOfMemory([&] { return EnqueueBoth(*pair); })
                                     : ready);
    };
    if (comparison_) return enqueue(absl::OkStatus());
    constexpr double kPreparingNanoseconds = 100e6;
    Prepare(
        kPreparingNanoseconds, [this, pair](GoOn go_on) { return PrepareBoth(*pair, go_on); },
        std::move(enqueue));
  }

  absl::Status PinBoth(const v1::CompareRequest& message) {
    RETURN_IF_ERROR(PinModelWithTrees(message.model()));
    if (other_ != nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(other_, At(env().repository.Pin(message.other(), caller().key), "other"));
    const Scorer &before = model_->scorer(), &after = other_->scorer();
    if (before.outputs() != after.outputs() || before.classes() != after.classes()) {
      return absl::FailedPreconditionError(
          "the two versions have other outputs or classes, so their answers cannot be compared; "
          "give them the same classes in the same order");
    }
    return absl::OkStatus();
  }

  absl::Status BindBoth(const std::shared_ptr<const Request>& request, Pair& pair) {
    const auto& message = request->as<v1::CompareRequest>();
    RETURN_IF_ERROR(PinBoth(message));
    if (HasCodes(message.batch())) {
      return Invalid("codes belong to one version; send the categories");
    }
    ASSIGN_OR_RETURN(pair[0], BindRows(request, message, model_->scorer().schema()));
    ASSIGN_OR_RETURN(pair[1], At(BindAgain(pair[0], other_), "the second version"));
    for (HeldQuery& query : pair) {
      query.observed = false;
      RETURN_IF_ERROR(extras_.Add(message, query));
    }
    return absl::OkStatus();
  }

  // Takes rows from all over the request. It is empty if the versions accept none in common.
  absl::StatusOr<v1::Background> DrawBackground(const Pair& pair) const {
    const int64_t rows = pair[0].rows.count;
    std::vector<uint32_t> drawn = SpreadOver(rows, kUsualBackgroundRows);
    for (const HeldQuery& side : pair) {
      ASSIGN_OR_RETURN(const RowSample sample, RowSample::Of(pair[0], drawn));
      Query query;
      ASSIGN_OR_RETURN(const ScoredRows scored, sample.Score(side.model->scorer(), query));
      int64_t at = 0;
      std::erase_if(drawn, [&](uint32_t /*row*/) { return scored.Rejected(at++); });
      if (drawn.empty()) return v1::Background();
    }
    ASSIGN_OR_RETURN(RowSample sample, RowSample::Of(pair[0], drawn));
    v1::Background background;
    *background.mutable_records() = std::move(sample.records);
    if (pair[0].batch == nullptr) return background;
    v1::Batch& batch = *background.mutable_batch();
    batch.set_rows(drawn.size());
    batch.mutable_columns()->Swap(sample.batch.mutable_columns());
    batch.mutable_blocks()->Swap(sample.batch.mutable_blocks());
    return background;
  }

  // The one background and unit with which both versions are explained.
  absl::StatusOr<v1::ExplainOptions> SharedOptions(const v1::CompareRequest& message,
                                                   const Pair& pair) const {
    if (!message.background().name().empty()) {
      return Invalid("a named background belongs to one version; send its rows, or none");
    }
    if (message.unit() == v1::UNIT_FACTOR) {
      return Invalid("factors do not subtract; use the margin");
    }
    v1::ExplainOptions options;
    *options.mutable_background() = message.background();
    if (!message.has_background()) {
      ASSIGN_OR_RETURN(*options.mutable_background(), DrawBackground(pair));
    }
    // Margins are comparable only if they mean the same.
    const bool has_one_scale =
        model_->description().margin_scale() == other_->description().margin_scale() &&
        !model_->scorer().model().output.changes_predictions() &&
        !other_->scorer().model().output.changes_predictions();
    options.set_unit(message.unit() != v1::UNIT_UNSPECIFIED ? message.unit()
                     : has_one_scale                        ? v1::UNIT_MARGIN
                                                            : v1::UNIT_PREDICTION);
    return options;
  }

  // If either version cannot be explained, neither is, unless the caller has asked for a unit.
  static absl::StatusOr<Sides> ResolveBoth(const Pair& pair, const v1::ExplainOptions& options,
                                           bool unit_was_asked) {
    Sides sides;
    if (options.background().ByteSizeLong() == 0) return sides;
    for (int i = 0; i < 2; ++i) {
      const auto settings = pair[i].model->scorer().Resolve(options);
      if (absl::IsFailedPrecondition(settings.status()) && !unit_was_asked) return Sides();
      ASSIGN_OR_RETURN(sides[i].settings, settings);
    }
    return sides;
  }

  // Runs on the preparing thread, for the first request that has rows.
  absl::Status PrepareBoth(Pair& pair, GoOn go_on) {
    const auto& message = first_request_->as<v1::CompareRequest>();
    ASSIGN_OR_RETURN(const v1::ExplainOptions options, SharedOptions(message, pair));
    ASSIGN_OR_RETURN(sides_, ResolveBoth(pair, options, message.unit() != v1::UNIT_UNSPECIFIED));
    for (int i = 0; i < 2 && sides_[i].settings != nullptr; ++i) {
      const Scorer& scorer = pair[i].model->scorer();
      pair[i].explain = sides_[i].settings;
      pair[i].engines = nullptr;
      RETURN_IF_ERROR(scorer.Accept(pair[i]));
      RETURN_IF_ERROR(scorer.Prepare(pair[i], options.background(), true, go_on));
      sides_[i].engines = pair[i].engines;
    }
    NotePreparedMemory();
    comparison_.emplace(model_->scorer().model(), sides_[0].settings.get(),
                        other_->scorer().model(), sides_[1].settings.get(), env().fit_memory);
    first_request_ = nullptr;
    return absl::OkStatus();
  }

  absl::Status EnqueueBoth(Pair& pair) {
    for (int i = 0; i < 2; ++i) {
      pair[i].explain = sides_[i].settings;
      pair[i].engines = sides_[i].engines;
      RETURN_IF_ERROR(pair[i].model->scorer().Accept(pair[i]));
    }
    HeldQuery& first = pair[0];
    first.row_nanoseconds += pair[1].row_nanoseconds;
    // A changed row has two predictions for each output, two classes and three names.
    const int64_t name = std::max(model_->longest_name(), other_->longest_name()) + 20;
    first.capacity.rows = std::max<int64_t>(
        1, kMaxReplyBytes / 2 /
               (16 * model_->scorer().outputs() + 5 * name + ContributionBytesOf(pair)));
    // Pieces are cut from the first query, and FollowUp finds the second here.
    first.options = std::make_shared<const HeldQuery>(std::move(pair[1]));
    return Enqueue(std::move(first));
  }

  // The bytes that one row's two explanations take.
  static int64_t ContributionBytesOf(const Pair& pair) {
    if (pair[0].explain == nullptr) return 0;
    const Shape first = pair[0].engines->cpu->shape(), second = pair[1].engines->cpu->shape();
    return 4 * (first.outputs * first.contributors + second.outputs * second.contributors);
  }

  void FollowUp(const HeldQuery& query, ScoredRows scored, OnMessages done) override {
    const Piece piece{scored.first, scored.count(), false, cancelled_flag()};
    other_->scorer().Start(
        *static_cast<const HeldQuery*>(query.options.get()), piece,
        [this, before = std::move(scored),
         done = std::move(done)](const absl::StatusOr<ScoredRows>& after) mutable {
          std::move(done)(UnlessOutOfMemory([&]() -> absl::StatusOr<Messages> {
            RETURN_IF_ERROR(At(after.status(), "the second version"));
            auto reply = NewReply();
            reply->mutable_rows()->set_first(before.query.first_row + before.first);
            reply->mutable_rows()->set_count(before.count());
            RETURN_IF_ERROR(comparison_->Add(before, *after, *reply->mutable_changed()));
            return OneMessage(std::move(reply));
          }));
        });
  }

  std::shared_ptr<const ServedModel> other_;
  // It has the options, though it may have no rows. It is kept until they have been used.
  std::shared_ptr<const Request> first_request_;
  TalliedExtras extras_;
  Sides sides_;
  std::optional<Comparison> comparison_;
};

}  // namespace

std::unique_ptr<Call> MakeCompareCall(Call::Setting setting) {
  return std::make_unique<CompareCall>(std::move(setting));
}

}  // namespace understory
