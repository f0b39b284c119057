#include "client/cli/answers.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cpp/client.h"
#include "models/batch/wire.h"

namespace understory::cli {

void SentBatches::Add(v1::Batch batch) {
  const std::scoped_lock lock(mutex_);
  batches_.push_back(std::move(batch));
}

std::string SentBatches::CellText(int64_t row, int column) {
  const std::scoped_lock lock(mutex_);
  while (!batches_.empty() && row >= first_row_ + batches_.front().rows()) {
    first_row_ += batches_.front().rows();
    batches_.pop_front();
    views_.clear();
  }
  if (batches_.empty()) return "";
  // Files make batches of single columns, or of one sparse block.
  const v1::Batch& batch = batches_.front();
  if (views_.empty()) {
    for (const v1::Column& sent : batch.columns())
      views_.push_back(ViewColumn(sent, batch.rows(), 0).value());
    for (const v1::Block& sent : batch.blocks())
      views_.push_back(ViewBlock(sent, batch.rows(), 0, false).value());
  }
  const bool sparse = !batch.blocks().empty();
  const Cells& cells = views_[sparse ? 0 : column];
  if (cells.layout == Layout::kText) {
    const Bytes text = ReadText(cells, row - first_row_);
    return text.size == 0 ? "(missing)" : std::string(text.data, text.size);
  }
  const double number = ReadNumber(cells, row - first_row_, sparse ? column : 0).real;
  if (std::isnan(number)) return sparse ? "(absent)" : "(missing)";
  return absl::StrFormat("%.10g", number);
}

template <typename Reply>
void AnswerReader::CountUnseen(const Reply& reply) {
  for (const v1::ColumnCounts& counts : reply.counts()) {
    if (counts.unseen() > 0) unseen_[counts.column()] += counts.unseen();
  }
}

absl::Status AnswerReader::PrintRows(const v1::Range& rows, const v1::ResultBatch& batch,
                                     bool explained, std::span<const float> contributions,
                                     std::string& out) {
  const size_t outputs = model_.outputs();
  const size_t explained_outputs = explained ? outputs : 0;
  const size_t cells = explained_outputs * model_.columns_size();
  const auto margins = View<double>(batch.margins());
  const auto predictions = View<double>(batch.predictions());
  const auto baselines = View<double>(batch.baselines());
  const auto classes = View<uint32_t>(batch.classes());
  if (std::cmp_not_equal(rows.first(), rows_) || margins.size() != rows.count() * outputs ||
      predictions.size() != margins.size() ||
      baselines.size() != rows.count() * explained_outputs ||
      contributions.size() != rows.count() * cells ||
      classes.size() != (model_.classes().empty() ? 0 : rows.count()) ||
      std::ranges::any_of(classes, [&](int64_t index) { return index >= model_.classes_size(); })) {
    return absl::DataLossError(
        absl::StrCat("the server's reply for row ", rows_ + 1, " does not fit its model"));
  }
  Answer answer{.cell_text = [&](int column) { return sent_.CellText(rows_, column); }};
  for (size_t i = 0; i < rows.count(); ++i, ++rows_) {
    answer.row = rows_;
    answer.margin = margins.subspan(i * outputs, outputs);
    answer.prediction = predictions.subspan(i * outputs, outputs);
    answer.predicted_class = classes.empty() ? -1 : static_cast<int>(classes[i]);
    answer.baseline = baselines.subspan(i * explained_outputs, explained_outputs);
    answer.contributions = contributions.subspan(i * cells, cells);
    printer_.Print(answer, out);
  }
  return absl::OkStatus();
}

absl::Status AnswerReader::Read(const v1::PredictResponse& reply, std::string& out) {
  CountUnseen(reply);
  return PrintRows(reply.rows(), reply.batch(), false, {}, out);
}

absl::Status AnswerReader::Read(const v1::ExplainResponse& reply, std::string& out) {
  CountUnseen(reply);
  std::span<const float> contributions = View<float>(reply.batch().contributions());
  if (reply.outputs().count() < model_.outputs()) {
    if (reply.outputs().first() == 0) pieces_.clear();
    pieces_.insert(pieces_.end(), contributions.begin(), contributions.end());
    if (reply.outputs().first() + reply.outputs().count() < model_.outputs())
      return absl::OkStatus();
    contributions = pieces_;
  }
  return PrintRows(reply.rows(), reply.batch(), true, contributions, out);
}

}  // namespace understory::cli
