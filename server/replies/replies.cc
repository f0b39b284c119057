#include "server/replies/replies.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "models/batch/bytes.h"
#include "models/batch/select.h"
#include "server/scoring/scored_rows.h"

namespace understory {
namespace {

constexpr uint32_t kNoPair = UINT32_MAX;
constexpr int64_t kProblemFieldBytes = 20;  // A RowProblem's row, kind, tags and lengths.
constexpr int64_t kSpareBytes = 64;         // For the count of the flags that are left out.

// Writes one reply.
class ReplyWriter {
 public:
  // `outputs` are those whose contributions it gives, which for a prediction is none.
  ReplyWriter(const ServedModel& model, ScoredRows& scored, const v1::Range& outputs)
      : scored_(scored),
        query_(scored.query),
        model_(model),
        classes_(model.scorer().classes()),
        settings_(query_.explain.get()),
        width_(scored.shape.contributors),
        first_output_(outputs.first()),
        outputs_(outputs.count()) {
    if (settings_ == nullptr || !settings_->pairs) return;
    top_ = settings_->pairs->top;
    const std::vector<uint32_t>& all = settings_->pairs->outputs;
    pair_outputs_ = {std::ranges::lower_bound(all, first_output_),
                     std::ranges::lower_bound(all, first_output_ + outputs_)};
  }

  std::span<const uint32_t> pair_outputs() const { return pair_outputs_; }

  // The reply must have all its other fields, so that its size is known.
  template <typename Reply>
  std::unique_ptr<Reply> Write(std::unique_ptr<Reply> reply) {
    if (query_.records == nullptr) FillBatch(*reply->mutable_batch());
    for (int64_t row = 0; query_.records != nullptr && row < scored_.count(); ++row) {
      FillRecord(row, *reply->add_results());
    }
    WriteHeading(model_, scored_, first_output_ == 0, *reply);
    return reply;
  }

 private:
  const PairPlan& pairs() const { return scored_.pair_plan(); }

  // `matrices` start as zeros.
  void FillMatrices(int64_t row, float* matrices) const {
    for (const uint32_t output : pair_outputs_) {
      if (scored_.Rejected(row)) {
        std::fill_n(matrices, width_ * width_, kMissing);
      } else {
        pairs().FillMatrix(output, scored_.PairCells(row), scored_.Contributions(row, output),
                           matrices);
      }
      matrices += width_ * width_;
    }
  }

  void FillRecordPairs(int64_t row, v1::Result& record) const {
    if (top_ == 0) {
      record.mutable_interactions()->Resize(pair_outputs_.size() * width_ * width_, 0);
      return FillMatrices(row, record.mutable_interactions()->mutable_data());
    }
    for (const uint32_t output : pair_outputs_) {
      for (const uint32_t cell : pairs().Strongest(output, scored_.PairCells(row), top_)) {
        v1::Pair& pair = *record.add_pairs();
        pair.set_output(output);
        pair.set_first(settings_->ContributorAt(pairs().cells[cell].first).name);
        pair.set_second(settings_->ContributorAt(pairs().cells[cell].second).name);
        pair.set_value(scored_.PairCells(row)[cell]);
      }
    }
  }

  void FillReasons(int64_t row, v1::Reasons& message) const {
    const auto& [outcome, reasons, withheld] = scored_.reasons[row];
    message.set_outcome(outcome);
    for (const Contributor* contributor : withheld) message.add_withheld(contributor->name);
    for (const auto& [contributor, contribution, wording] : reasons) {
      v1::Reason& reason = *message.add_reasons();
      reason.set_name(contributor->name);
      reason.set_contribution(contribution);
      for (const uint32_t column : contributor->columns) {
        (*reason.mutable_values()
              ->mutable_fields())[model_.scorer().schema().columns()[column].name] =
            CellAsSent(query_, scored_.first + row, column);
      }
      if (wording == nullptr) continue;
      reason.set_code(wording->code());
      reason.set_text(wording->text());
    }
  }

  // A rejected row's record is empty.
  void FillRecord(int64_t row, v1::Result& record) const {
    if (scored_.Rejected(row)) return;
    for (const double margin : scored_.Margins(row)) record.add_margin(margin);
    for (const double prediction : scored_.Predictions(row)) record.add_prediction(prediction);
    if (!classes_.empty()) record.set_predicted_class(classes_[scored_.classes[row]]);
    if (!scored_.scores.empty()) record.set_score(scored_.scores[row]);
    if (settings_ == nullptr) return;
    for (const double baseline : scored_.Baselines(row)) record.add_baseline(baseline);
    if (settings_->reasons) return FillReasons(row, *record.mutable_reasons());
    for (int64_t place = 0; place < width_; ++place) {
      v1::Contribution& contribution = *record.add_contributions();
      contribution.set_name(settings_->ContributorAt(place).name);
      for (int64_t i = first_output_; i < first_output_ + outputs_; ++i) {
        contribution.add_values(scored_.Contributions(row, i)[place]);
      }
    }
    if (!pair_outputs_.empty()) FillRecordPairs(row, record);
  }

  void FillBatchPairs(v1::ResultBatch& batch) const {
    const int64_t each_row = std::ssize(pair_outputs_) * (top_ == 0 ? width_ * width_ : top_);
    WireArray<float> values(scored_.count() * each_row);
    if (top_ == 0) {
      for (int64_t row = 0; row < scored_.count(); ++row) {
        FillMatrices(row, values.data() + row * each_row);
      }
      return batch.set_interactions(std::move(values).Release());
    }
    std::vector<uint32_t> columns(2 * scored_.count() * each_row, kNoPair);
    for (int64_t row = 0; row < scored_.count(); ++row) {
      for (size_t i = 0; i < pair_outputs_.size(); ++i) {
        int64_t at = row * each_row + i * top_;
        for (const uint32_t cell :
             pairs().Strongest(pair_outputs_[i], scored_.PairCells(row), top_)) {
          columns[2 * at] = pairs().cells[cell].first;
          columns[2 * at + 1] = pairs().cells[cell].second;
          values.data()[at++] = scored_.PairCells(row)[cell];
        }
      }
    }
    batch.set_pair_columns(AsBytes(columns));
    batch.set_pair_values(std::move(values).Release());
  }

  // If this reply has all of the contributions, they are moved into it and not copied.
  void FillExplanations(v1::ResultBatch& batch) {
    batch.set_baselines(AsBytes(scored_.baselines));
    batch.set_feature_values(AsBytes(scored_.feature_values));
    if (settings_->reasons && query_.reason_table) {
      return WriteReasonTable(model_.scorer().schema(), scored_, *batch.mutable_reason_table());
    }
    if (settings_->reasons) {
      for (int64_t row = 0; row < scored_.count(); ++row) FillReasons(row, *batch.add_reasons());
      return;
    }
    batch.set_columns(AsBytes(settings_->layout->kept));
    if (!pair_outputs_.empty()) FillBatchPairs(batch);
    if (outputs_ == scored_.shape.outputs || scored_.results.kept) {
      return batch.set_contributions(std::move(scored_.results.contributions).Release());
    }
    batch.set_contributions(AsBytes(
        scored_.results.contributions.span().subspan(first_output_ * width_, outputs_ * width_)));
  }

  void FillBatch(v1::ResultBatch& batch) {
    batch.set_margins(AsBytes(scored_.results.margins.span()));
    batch.set_predictions(AsBytes(scored_.results.predictions.span()));
    if (!scored_.classes.empty()) batch.set_classes(AsBytes(scored_.classes));
    if (!scored_.scores.empty()) batch.set_scores(AsBytes(scored_.scores));
    if (settings_ != nullptr) FillExplanations(batch);
    if (const std::optional<Cells>& ids = query_.rows.extras.ids) {
      std::vector<uint32_t> rows(scored_.count());
      std::iota(rows.begin(), rows.end(), scored_.first);
      SelectRows(*ids, rows, *batch.mutable_ids());
    }
    const GroupResults& groups = scored_.groups;
    if (query_.rows.extras.sequence_starts.empty()) return;
    batch.set_sequence_starts(AsBytes(groups.sequence_starts));
    batch.set_subsequence_starts(AsBytes(groups.subsequence_starts));
    batch.set_ranks(AsBytes(groups.ranks));
    if (groups.weights.empty()) return;
    v1::Totals& totals = *batch.mutable_totals();
    totals.set_weights(AsBytes(groups.weights));
    totals.set_margins(AsBytes(groups.margins));
    totals.set_baselines(AsBytes(groups.baselines));
    totals.set_contributions(AsBytes(groups.contributions));
  }

  ScoredRows& scored_;
  const Query& query_;
  const ServedModel& model_;
  const std::vector<std::string>& classes_;
  const ExplainSettings* const settings_;
  const int64_t width_;
  const int64_t first_output_;
  const int64_t outputs_;
  int64_t top_ = 0;
  std::span<const uint32_t> pair_outputs_;
};

}  // namespace

Messages WriteReplies(const ServedModel& model, ScoredRows scored, ReplyCapacity capacity) {
  if (scored.query.explain == nullptr) {
    return OneMessage(
        ReplyWriter(model, scored, {}).Write(std::make_unique<v1::PredictResponse>()));
  }
  Messages messages;
  const int64_t total = scored.shape.outputs;
  const int64_t each = capacity.outputs.value_or(total);
  for (int64_t output = 0; output < total; output += each) {
    v1::Range outputs;
    outputs.set_first(output);
    outputs.set_count(std::min(each, total - output));
    ReplyWriter writer(model, scored, outputs);
    auto reply = std::make_unique<v1::ExplainResponse>();
    *reply->mutable_outputs() = outputs;
    *reply->mutable_options() = scored.query.explain->options;
    reply->set_rescaled(scored.query.explain->rescaled);
    reply->mutable_pair_outputs()->Assign(writer.pair_outputs().begin(),
                                          writer.pair_outputs().end());
    messages.push_back(writer.Write(std::move(reply)));
  }
  return messages;
}

int64_t WriteProblems(const ScoredRows& scored, absl::FunctionRef<int64_t()> bytes,
                      google::protobuf::RepeatedPtrField<v1::RowProblem>& list) {
  const auto size = [](const RowProblem& problem) -> int64_t {
    return kProblemFieldBytes + problem.column.size() + problem.error.size();
  };
  int64_t owed = 0;  // To the problems that are always listed.
  int64_t wanted = 0;
  scored.ForEachProblem(
      [&](const RowProblem& each) { (each.by_default ? wanted : owed) += size(each); });
  if (owed + wanted == 0) return 0;
  int64_t room = wanted;
  if (wanted > 0 && !ListsEveryFlag(scored.query)) {
    // Only a reply that goes as text can be past the limit already.
    const int64_t used = bytes() + owed;
    room = used > kMaxReplyBytes ? kMaxReplyBytes : kMaxReplyBytes - kSpareBytes - used;
  }
  int64_t unlisted = 0;
  scored.ForEachProblem([&](const RowProblem& problem) {
    if (problem.by_default) room -= size(problem);
    if (problem.by_default && room < 0) {
      ++unlisted;
      return;
    }
    v1::RowProblem& entry = *list.Add();
    entry.set_row(problem.row);
    entry.set_column(problem.column);
    entry.set_kind(static_cast<v1::RowProblem::Kind>(problem.kind));
    entry.set_error(problem.error);
  });
  return unlisted;
}

void WriteCounts(const Schema& schema, const decltype(Results::counts)& counts,
                 google::protobuf::RepeatedPtrField<v1::ColumnCounts>& list) {
  for (const bool unseen : {true, false}) {
    for (const auto& [column, each] : counts) {
      if ((each.unseen > 0) != unseen || list.size() == kMostCounts) continue;
      v1::ColumnCounts& entry = *list.Add();
      entry.set_column(schema.columns()[column].name);
      entry.set_missing(each.missing);
      entry.set_unseen(each.unseen);
    }
  }
}

}  // namespace understory
