#include "server/rpc/replies.h"

#include <algorithm>
#include <span>

#include "models/base/status.h"
#include "models/batch/builder.h"
#include "understory/v1/inference.pb.h"

namespace understory {
namespace {

constexpr int64_t kMaxReplyBytes = 4 << 20;
constexpr int64_t kEnvelopeBytes = 1024;  // The model's name and digest, ranges and field headers.
constexpr int64_t kHeaderBytes = 4;       // A field's tag and length.
constexpr int64_t kMostCounts = 1000;

uint32_t LikeliestClass(const ServedModel& model, std::span<const double> predictions) {
  if (predictions.size() == 1) return predictions[0] > model.threshold ? 1 : 0;
  return std::ranges::max_element(predictions) - predictions.begin();
}

// If there are too many columns to list, those with unseen categories come first.
template <typename Reply>
void AddCounts(const ServedModel& model, const Results& results, Reply& reply) {
  for (const bool unseen : {true, false}) {
    for (size_t i = 0; i < results.counts.size() && reply.counts_size() < kMostCounts; ++i) {
      const ColumnCounts& counts = results.counts[i];
      if (counts == ColumnCounts{} || (counts.unseen > 0) != unseen) continue;
      v1::ColumnCounts& entry = *reply.add_counts();
      entry.set_column(model.schema().columns()[i].name);
      entry.set_missing(counts.missing);
      entry.set_unseen(counts.unseen);
    }
  }
}

// `outputs` are those whose contributions to give: none, for a prediction.
void FillRecord(const ServedModel& model, const Results& results, int64_t row,
                const v1::Range& outputs, v1::Result& record) {
  const Shape shape = model.plan->shape();
  const auto margins = results.margins.span().subspan(row * shape.outputs, shape.outputs);
  const auto predictions = results.predictions.span().subspan(row * shape.outputs, shape.outputs);
  record.mutable_margin()->Assign(margins.begin(), margins.end());
  record.mutable_prediction()->Assign(predictions.begin(), predictions.end());
  if (!model.description.classes().empty()) {
    record.set_predicted_class(model.description.classes(LikeliestClass(model, predictions)));
  }
  if (outputs.count() == 0) return;
  record.mutable_baseline()->Assign(model.plan->baseline.begin(), model.plan->baseline.end());
  const float* values =
      &results.contributions.span()[(row * shape.outputs + outputs.first()) * shape.columns];
  for (int64_t column = 0; column < shape.columns; ++column) {
    v1::Contribution& contribution = *record.add_contributions();
    contribution.set_column(model.schema().columns()[column].name);
    for (uint64_t i = 0; i < outputs.count(); ++i)
      contribution.add_values(values[i * shape.columns + column]);
  }
}

// Takes the contributions out of `results` if it is given all of them.
void FillBatch(const ServedModel& model, Results& results, const v1::Range& outputs,
               v1::ResultBatch& batch) {
  const Shape shape = model.plan->shape();
  const size_t rows = results.faults.size();
  batch.set_margins(AsBytes(results.margins.span()));
  batch.set_predictions(AsBytes(results.predictions.span()));
  if (!model.description.classes().empty()) {
    WireArray<uint32_t> classes(rows);
    for (size_t row = 0; row < rows; ++row) {
      classes.data()[row] = LikeliestClass(
          model, results.predictions.span().subspan(row * shape.outputs, shape.outputs));
    }
    batch.set_classes(std::move(classes).Release());
  }
  if (outputs.count() == 0) return;
  for (size_t row = 0; row < rows; ++row)
    batch.mutable_baselines()->append(AsBytes(model.plan->baseline));
  if (std::cmp_equal(outputs.count(), shape.outputs)) {
    batch.set_contributions(std::move(results.contributions).Release());
  } else {
    batch.set_contributions(AsBytes(results.contributions.span().subspan(
        outputs.first() * shape.columns, outputs.count() * shape.columns)));
  }
}

template <typename Reply>
std::unique_ptr<Reply> MakeReply(const Query& query, int64_t first, const v1::Range& outputs,
                                 Results& results) {
  auto reply = std::make_unique<Reply>();
  const int64_t rows = std::ssize(results.faults);
  *reply->mutable_model() = query.model->id();
  reply->mutable_rows()->set_first(query.first_row + first);
  reply->mutable_rows()->set_count(rows);
  if (outputs.first() == 0) AddCounts(*query.model, results, *reply);
  if (!query.as_records) FillBatch(*query.model, results, outputs, *reply->mutable_batch());
  for (int64_t row = 0; query.as_records && row < rows; ++row) {
    FillRecord(*query.model, results, row, outputs, *reply->add_results());
  }
  return reply;
}

}  // namespace

absl::StatusOr<ReplyRoom> RoomFor(const Query& query) {
  const ServedModel& model = *query.model;
  const Shape shape = model.plan->shape();
  const bool explains = query.work.task == Task::kExplain;
  const int64_t counts =
      std::min(shape.columns, kMostCounts) * (model.longest_name + 5 * kHeaderBytes);
  const int64_t room = kMaxReplyBytes - kEnvelopeBytes - counts;
  // A row takes `fixed` bytes, and `each` more for each output whose contributions it carries.
  int64_t fixed = shape.outputs * (explains ? 24 : 16) + 4;
  if (query.as_records) fixed += 5 * kHeaderBytes + model.longest_name;
  if (query.as_records && explains)
    fixed += model.all_name_bytes + shape.columns * 3 * kHeaderBytes;
  const int64_t each = explains ? 4 * shape.columns : 0;
  if (query.rows.count == 0) return ReplyRoom{1, shape.outputs};
  if (fixed + each > room) {
    return absl::OutOfRangeError(absl::StrCat(
        "one row's contributions for ", shape.columns, " columns do not fit in a reply of 4 MiB",
        query.as_records ? "; send the rows as a batch" : ""));
  }
  const int64_t rows = room / (fixed + each * shape.outputs);
  return rows > 0 ? ReplyRoom{rows, shape.outputs} : ReplyRoom{1, (room - fixed) / each};
}

absl::StatusOr<Replies> MakeReplies(const Query& query, int64_t first, Results results) {
  RETURN_IF_ERROR(query.model->CheckFaults(results, query.first_row + first));
  Replies replies;
  if (query.work.task != Task::kExplain) {
    replies.push_back(MakeReply<v1::PredictResponse>(query, first, {}, results));
    return replies;
  }
  ASSIGN_OR_RETURN(const ReplyRoom room, RoomFor(query));
  const int64_t total = query.model->plan->outputs();
  for (int64_t output = 0; output < total; output += room.outputs) {
    v1::Range outputs;
    outputs.set_first(output);
    outputs.set_count(std::min(room.outputs, total - output));
    auto reply = MakeReply<v1::ExplainResponse>(query, first, outputs, results);
    *reply->mutable_outputs() = outputs;
    replies.push_back(std::move(reply));
  }
  return replies;
}

}  // namespace understory
