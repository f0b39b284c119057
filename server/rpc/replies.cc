#include "server/rpc/replies.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "models/base/status.h"
#include "models/batch/bytes.h"
#include "models/batch/select.h"
#include "server/repository/faults.h"
#include "server/rpc/room.h"
#include "server/rpc/sequences.h"

namespace understory {
namespace {

constexpr uint32_t kNoClass = UINT32_MAX;

class ReplyWriter {
 public:
  ReplyWriter(const Query& query, int64_t first, Results& results)
      : query_(query),
        model_(*query.model),
        plan_(*model_.plan),
        shape_(plan_.shape(query.work)),
        first_(first),
        count_(std::ssize(results.faults)),
        results_(results) {}

  // Gives rejected rows NaN for every answer. A cell that could not be read is its row's fault,
  // whatever the missing value in its place led to.
  void BlankRejectedRows() {
    const auto& unreadable = query_.rows.unreadable;
    const auto begin = unreadable.lower_bound({first_, 0});
    for (auto it = unreadable.lower_bound({first_ + count_, 0}); it != begin;) {
      const auto [row, column] = (--it)->first;
      results_.faults[row - first_] = MakeFault(column, Problem::kUnreadable);
    }
    const int64_t cells = std::ssize(results_.contributions.span()) / std::max<int64_t>(count_, 1);
    for (int64_t row = 0; row < count_; ++row) {
      if (!Rejected(row)) continue;
      std::fill_n(results_.margins.data() + row * shape_.outputs, shape_.outputs, kMissing);
      std::fill_n(results_.predictions.data() + row * shape_.outputs, shape_.outputs, kMissing);
      std::fill_n(results_.contributions.data() + row * cells, cells, kMissing);
    }
  }

  // `outputs` are those whose contributions to give: none, for a prediction.
  template <typename Reply>
  std::unique_ptr<Reply> Write(const v1::Range& outputs) {
    auto reply = std::make_unique<Reply>();
    *reply->mutable_model() = model_.id();
    reply->mutable_rows()->set_first(query_.first_row + first_);
    reply->mutable_rows()->set_count(count_);
    if (outputs.first() == 0) AddCounts(*reply->mutable_counts());
    for (int64_t row = 0; row < count_; ++row) {
      if (outputs.first() == 0) AddProblems(row, *reply->mutable_problems());
      if (query_.as_records) FillRecord(row, outputs, *reply->add_results());
    }
    if (!query_.as_records) FillBatch(outputs, *reply->mutable_batch());
    return reply;
  }

 private:
  template <typename T>
  using Repeated = google::protobuf::RepeatedPtrField<T>;

  bool Rejected(int64_t row) const { return results_.faults[row] != kNoFault; }
  const std::string& NameOf(uint32_t column) const {
    return model_.schema().columns()[column].name;
  }

  std::span<const double> RowOf(const WireArray<double>& values, int64_t row) const {
    return values.span().subspan(row * shape_.outputs, shape_.outputs);
  }

  uint32_t ClassOf(int64_t row) const {
    if (Rejected(row)) return kNoClass;
    const std::span<const double> predictions = RowOf(results_.predictions, row);
    if (predictions.size() == 1) return predictions[0] > model_.threshold ? 1 : 0;
    return std::ranges::max_element(predictions) - predictions.begin();
  }

  void FillBaseline(int64_t row, double* baseline) const {
    std::ranges::copy(plan_.baseline, baseline);
    if (const std::optional<Cells>& base = query_.rows.extras.base_margins) {
      Rebase(*base, first_ + row, plan_.intercepts.data(), baseline);
    }
  }

  // If there are too many columns to list, those with unseen categories come first.
  void AddCounts(Repeated<v1::ColumnCounts>& list) const {
    for (const bool unseen : {true, false}) {
      for (const auto& [column, counts] : results_.counts) {
        if ((counts.unseen > 0) != unseen || list.size() == kMostCounts) continue;
        v1::ColumnCounts& entry = *list.Add();
        entry.set_column(NameOf(column));
        entry.set_missing(counts.missing);
        entry.set_unseen(counts.unseen);
      }
    }
  }

  void AddProblems(int64_t row, Repeated<v1::RowProblem>& list) const {
    const auto add = [&](uint32_t column, Problem problem) -> v1::RowProblem& {
      v1::RowProblem& entry = *list.Add();
      entry.set_row(query_.first_row + first_ + row);
      entry.set_column(NameOf(column));
      entry.set_kind(static_cast<v1::RowProblem::Kind>(problem));
      return entry;
    };
    if (const Fault fault = results_.faults[row]; fault != kNoFault) {
      add(ColumnOf(fault), ProblemOf(fault))
          .set_error(CauseOf(fault, model_.schema(), query_.rows, first_ + row));
      return;
    }
    for (int64_t i = 0; i < shape_.flags; ++i) {
      const Problem problem = results_.flags[row * shape_.flags + i];
      if (problem != Problem::kNone) add(plan_.scoring.flagged[i], problem);
    }
  }

  // A rejected row's record is empty.
  void FillRecord(int64_t row, const v1::Range& outputs, v1::Result& record) const {
    if (Rejected(row)) return;
    for (const double margin : RowOf(results_.margins, row)) record.add_margin(margin);
    for (const double prediction : RowOf(results_.predictions, row)) {
      record.add_prediction(prediction);
    }
    if (!model_.description.classes().empty()) {
      record.set_predicted_class(model_.description.classes(ClassOf(row)));
    }
    if (outputs.count() == 0) return;
    record.mutable_baseline()->Assign(plan_.baseline.begin(), plan_.baseline.end());
    const auto values = results_.contributions.span().subspan(
        (row * shape_.outputs + outputs.first()) * shape_.columns);
    for (int64_t column = 0; column < shape_.columns; ++column) {
      v1::Contribution& contribution = *record.add_contributions();
      contribution.set_column(NameOf(query_.work.sparse ? plan_.credited_columns[column] : column));
      for (uint64_t i = 0; i < outputs.count(); ++i) {
        contribution.add_values(values[i * shape_.columns + column]);
      }
    }
  }

  // Takes the contributions out of the results if it is given all of them.
  void FillContributions(const v1::Range& outputs, v1::ResultBatch& batch) {
    WireArray<double> baselines(count_ * shape_.outputs);
    for (int64_t row = 0; row < count_; ++row) {
      FillBaseline(row, baselines.data() + row * shape_.outputs);
    }
    batch.set_baselines(std::move(baselines).Release());
    if (query_.work.sparse) batch.set_columns(AsBytes(plan_.credited_columns));
    if (std::cmp_equal(outputs.count(), shape_.outputs)) {
      batch.set_contributions(std::move(results_.contributions).Release());
    } else {
      batch.set_contributions(AsBytes(results_.contributions.span().subspan(
          outputs.first() * shape_.columns, outputs.count() * shape_.columns)));
    }
  }

  void FillBatch(const v1::Range& outputs, v1::ResultBatch& batch) {
    batch.set_margins(AsBytes(results_.margins.span()));
    batch.set_predictions(AsBytes(results_.predictions.span()));
    if (!model_.description.classes().empty()) {
      WireArray<uint32_t> classes(count_);
      for (int64_t row = 0; row < count_; ++row) classes.data()[row] = ClassOf(row);
      batch.set_classes(std::move(classes).Release());
    }
    if (outputs.count() > 0) FillContributions(outputs, batch);
    if (const std::optional<Cells>& ids = query_.rows.extras.ids) {
      std::vector<uint32_t> rows(count_);
      std::iota(rows.begin(), rows.end(), first_);
      SelectRows(*ids, rows, *batch.mutable_ids());
    }
    AddSequences(query_, first_, count_, batch);
  }

  const Query& query_;
  const ServedModel& model_;
  const Plan& plan_;
  const Shape shape_;
  const int64_t first_;
  const int64_t count_;
  Results& results_;
};

}  // namespace

absl::StatusOr<Replies> MakeReplies(const Query& query, int64_t first, Results results) {
  ReplyWriter writer(query, first, results);
  if (query.keep_going) {
    writer.BlankRejectedRows();
  } else {
    RETURN_IF_ERROR(CheckFaults(query.model->schema(),
                                {&query.rows, first, std::ssize(results.faults), &results},
                                query.first_row));
  }
  Replies replies;
  if (query.work.task != Task::kExplain) {
    replies.push_back(writer.Write<v1::PredictResponse>({}));
    return replies;
  }
  const int64_t total = query.model->plan->outputs();
  for (int64_t output = 0; output < total; output += query.room.outputs) {
    v1::Range outputs;
    outputs.set_first(output);
    outputs.set_count(std::min(query.room.outputs, total - output));
    auto reply = writer.Write<v1::ExplainResponse>(outputs);
    *reply->mutable_outputs() = outputs;
    replies.push_back(std::move(reply));
  }
  return replies;
}

}  // namespace understory
