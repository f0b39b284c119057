#include "client/cli/answers.h"

#include <algorithm>
#include <utility>

#include "models/batch/bytes.h"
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
    for (const v1::Column& sent : batch.columns()) {
      views_.push_back(ViewColumn(sent, batch.rows(), 0).value());
    }
    for (const v1::Block& sent : batch.blocks()) {
      views_.push_back(ViewBlock(sent, batch.rows(), 0, false).value());
    }
  }
  const bool sparse = !batch.blocks().empty();
  const std::string text =
      understory::CellText(views_[sparse ? 0 : column], row - first_row_, sparse ? column : 0);
  return !text.empty() ? text : sparse ? "(absent)" : "(missing)";
}

void AnswerReader::Begin(std::span<const uint32_t> sparse_columns, std::string& out) {
  if (printer_ != nullptr) return;
  for (int64_t i = 0; report_.explains && i < report_.model.columns_size(); ++i) {
    if (!report_.sparse || std::ranges::binary_search(sparse_columns, i)) {
      report_.columns.push_back(i);
    }
  }
  printer_ = make_printer_(report_);
  printer_->PrintHeader(out);
}

template <typename Reply>
void AnswerReader::Note(const Reply& reply) {
  for (const v1::ColumnCounts& counts : reply.counts()) {
    if (counts.unseen() > 0) unseen_[counts.column()] += counts.unseen();
  }
  problems_.insert(problems_.end(), reply.problems().begin(), reply.problems().end());
}

bool AnswerReader::Fits(const v1::Range& rows, const v1::ResultBatch& batch,
                        size_t contributions) const {
  const size_t values = rows.count() * report_.model.outputs();
  return std::cmp_equal(rows.first(), rows_) && batch.margins().size() == 8 * values &&
         batch.predictions().size() == 8 * values &&
         batch.baselines().size() == (report_.explains ? 8 * values : 0) &&
         contributions == values * report_.columns.size() &&
         batch.classes().size() == (report_.model.classes().empty() ? 0 : 4 * rows.count()) &&
         batch.ids().numbers().values().size() == (report_.numbered ? 8 * rows.count() : 0);
}

absl::Status AnswerReader::PrintRows(const v1::Range& rows, const v1::ResultBatch& batch,
                                     std::span<const float> contributions, std::string& out) {
  Begin(View<uint32_t>(batch.columns()), out);
  absl::Status misfit = absl::DataLossError("the server's reply does not fit its model");
  if (!Fits(rows, batch, contributions.size())) return misfit;
  const size_t outputs = report_.model.outputs();
  const size_t cells = outputs * report_.columns.size();
  auto problem = problems_.begin();
  Answer answer{.cell_text = [&](int column) { return sent_.CellText(rows_, column); }};
  for (size_t i = 0; i < rows.count(); ++i, ++rows_) {
    answer.row = report_.numbered ? View<int64_t>(batch.ids().numbers().values())[i] : rows_;
    answer.is_first = rows_ == 0;
    answer.problems.clear();
    for (; problem != problems_.end() && std::cmp_equal(problem->row(), rows_); ++problem) {
      answer.problems.push_back(&*problem);
    }
    answer.margin = View<double>(batch.margins()).subspan(i * outputs, outputs);
    answer.prediction = View<double>(batch.predictions()).subspan(i * outputs, outputs);
    if (report_.explains) {
      answer.baseline = View<double>(batch.baselines()).subspan(i * outputs, outputs);
    }
    answer.contributions = contributions.subspan(i * cells, cells);
    if (!batch.classes().empty() && !answer.rejected()) {
      answer.predicted_class = View<int32_t>(batch.classes())[i];
      if (answer.predicted_class < 0 || answer.predicted_class >= report_.model.classes_size()) {
        return misfit;
      }
    }
    rejected_ += answer.rejected();
    printer_->Print(answer, out);
  }
  problems_.clear();
  return absl::OkStatus();
}

absl::Status AnswerReader::Read(const v1::PredictResponse& reply, std::string& out) {
  Note(reply);
  return PrintRows(reply.rows(), reply.batch(), {}, out);
}

absl::Status AnswerReader::Read(const v1::ExplainResponse& reply, std::string& out) {
  Note(reply);
  std::span<const float> contributions = View<float>(reply.batch().contributions());
  if (reply.outputs().count() < report_.model.outputs()) {
    if (reply.outputs().first() == 0) pieces_.clear();
    pieces_.insert(pieces_.end(), contributions.begin(), contributions.end());
    if (reply.outputs().first() + reply.outputs().count() < report_.model.outputs()) {
      return absl::OkStatus();
    }
    contributions = pieces_;
  }
  return PrintRows(reply.rows(), reply.batch(), contributions, out);
}

}  // namespace understory::cli
