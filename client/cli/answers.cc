#include "client/cli/answers.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "models/base/status.h"
#include "models/batch/bytes.h"
#include "models/batch/wire.h"

namespace understory::cli {
namespace {

absl::Status BadReply() { return absl::DataLossError("the server's reply does not fit its model"); }

}  // namespace

void SentRows::Add(int64_t count, Kept kept, v1::Batch batch) {
  const MutexLock lock(mutex_);
  Request& request = requests_.emplace_back(rows_, count, std::move(kept), std::move(batch));
  rows_ += count;
  // A view that fails is left empty. The server refuses its batch, so no chart reads it.
  for (const v1::Column& column : request.batch.columns()) {
    request.views.push_back(ViewColumn(column, count, 0).value_or(Cells()));
  }
  for (const v1::Block& block : request.batch.blocks()) {
    request.views.push_back(ViewBlock(block, count, 0, false).value_or(Cells()));
  }
}

const SentRows::Request* SentRows::Find(const v1::Range& rows) {
  const MutexLock lock(mutex_);
  while (requests_.size() > 1 && std::cmp_greater_equal(rows.first(), requests_[1].first)) {
    requests_.pop_front();
  }
  const bool holds =
      !requests_.empty() &&
      std::cmp_less_equal(rows.first() + rows.count(), requests_[0].first + requests_[0].count);
  return holds ? &requests_.front() : nullptr;
}

// Files make batches of single columns, or of one sparse block.
std::string SentRows::Request::CellText(int64_t row, int column) const {
  const bool sparse = !batch.blocks().empty();
  const std::string text =
      understory::CellText(views[sparse ? 0 : column], row - first, sparse ? column : 0);
  return !text.empty() ? text : sparse ? "(absent)" : "(missing)";
}

absl::Status AnswerReader::Begin(const v1::ExplainOptions& options,
                                 std::span<const uint32_t> sparse_columns) {
  if (writer_ != nullptr) return absl::OkStatus();
  const v1::Model& model = report_.model;
  if (report_.explains) {
    const auto grouping =
        std::ranges::find(model.groupings(), options.grouping(), &v1::GroupingInfo::name);
    if (grouping == model.groupings().end()) return BadReply();
    const bool are_columns = grouping->names().empty();
    absl::flat_hash_map<std::string_view, int> columns;
    for (int i = 0; !are_columns && i < model.columns_size(); ++i) {
      columns[model.columns(i).name()] = i;
    }
    for (int64_t i = 0; i < (are_columns ? model.columns_size() : grouping->names_size()); ++i) {
      if (options.sparse() && report_.reasons == 0 &&
          !std::ranges::binary_search(sparse_columns, i)) {
        continue;
      }
      const std::string& name =
          report_.names.emplace_back(are_columns ? model.columns(i).name() : grouping->names(i));
      report_.columns.push_back(are_columns ? i : columns.contains(name) ? columns[name] : -1);
    }
    const int64_t width = std::ssize(report_.names);
    report_.unit = options.unit();
    report_.top_pairs = std::min(report_.top_pairs, std::max<int64_t>(width * (width - 1) / 2, 1));
    report_.reasons = std::min(report_.reasons, width);
  }
  ASSIGN_OR_RETURN(writer_, make_writer_(report_));
  return absl::OkStatus();
}

template <typename Reply>
void AnswerReader::Note(const Reply& reply) {
  for (const v1::ColumnCounts& counts : reply.counts()) {
    if (counts.unseen() > 0) tally_.unseen[counts.column()] += counts.unseen();
  }
  problems_.insert(problems_.end(), reply.problems().begin(), reply.problems().end());
}

bool AnswerReader::Fits(const Answers& answers) const {
  const v1::ResultBatch& batch = answers.batch;
  const size_t count = answers.count;
  const size_t values = count * report_.model.outputs();
  const size_t width = report_.names.size();
  const size_t matrices = count * report_.pair_outputs.size();
  const auto is_a_column = [&](uint32_t at) { return at < width || at == kNoPair; };
  const auto is_here = [&](const v1::RowProblem& each) {
    return each.row() - answers.first < count;
  };
  const std::span classes = View<uint32_t>(batch.classes());
  for (size_t row = 0; row < classes.size(); ++row) {
    if (std::cmp_greater_equal(classes[row], report_.model.classes_size()) &&
        !answers.Rejected(row)) {
      return false;
    }
  }
  return answers.first == tally_.rows && batch.margins().size() == 8 * values &&
         batch.predictions().size() == 8 * values &&
         batch.baselines().size() == (report_.explains ? 8 * values : 0) &&
         batch.contributions().size() == (report_.reasons > 0 ? 0 : 4 * values * width) &&
         batch.classes().size() == (report_.model.classes().empty() ? 0 : 4 * count) &&
         batch.scores().size() == (report_.model.has_points() ? 8 * count : 0) &&
         batch.ids().numbers().values().size() == (report_.numbered ? 8 * count : 0) &&
         batch.interactions().size() ==
             (report_.top_pairs > 0 ? 0 : 4 * matrices * width * width) &&
         batch.pair_values().size() == 4 * matrices * report_.top_pairs &&
         batch.pair_columns().size() == 2 * batch.pair_values().size() &&
         std::ranges::all_of(View<uint32_t>(batch.pair_columns()), is_a_column) &&
         std::ranges::all_of(answers.problems, is_here);
}

absl::Status AnswerReader::WriteRows(const v1::Range& rows, const v1::ResultBatch& batch) {
  const SentRows::Request* request = sent_.Find(rows);
  Answers answers{static_cast<int64_t>(rows.first()), static_cast<int64_t>(rows.count()), batch,
                  problems_};
  if (request == nullptr || !Fits(answers)) return BadReply();
  if (!batch.reasons().empty()) {
    return absl::FailedPreconditionError(
        "the server is too old to give reasons to this command; upgrade it");
  }
  if (report_.reasons > 0) {
    ASSIGN_OR_RETURN(answers.reasons, At(ReasonsView::Create(batch.reason_table(), answers.count),
                                         "the server's reply"));
  }
  std::vector<uint32_t> places(answers.count);
  std::iota(places.begin(), places.end(), answers.first - request->first);
  answers.kept = SelectKept(request->kept, places);
  answers.cell_text = [&](int64_t row, int column) {
    return request->CellText(answers.first + row, column);
  };
  RETURN_IF_ERROR(writer_->Write(answers));
  tally_.rows += answers.count;
  for (size_t i = 0; i < problems_.size(); ++i) {
    if (i > 0 && problems_[i].row() == problems_[i - 1].row()) continue;
    ++(problems_[i].error().empty() ? tally_.flagged : tally_.rejected);
  }
  problems_.clear();
  return absl::OkStatus();
}

absl::Status AnswerReader::Finish(int64_t rows) {
  return writer_ == nullptr || tally_.rows != rows ? BadReply() : writer_->Finish();
}

absl::Status AnswerReader::Read(const v1::PredictResponse& reply) {
  Note(reply);
  RETURN_IF_ERROR(Begin({}, {}));
  return WriteRows(reply.rows(), reply.batch());
}

absl::Status AnswerReader::Read(const v1::ExplainResponse& reply) {
  Note(reply);
  const v1::ResultBatch& batch = reply.batch();
  report_.rescaled = reply.rescaled();
  RETURN_IF_ERROR(Begin(reply.options(), View<uint32_t>(batch.columns())));
  const auto& outputs = reply.outputs();
  if (outputs.count() == report_.model.outputs()) return WriteRows(reply.rows(), batch);
  if (outputs.first() == 0) {
    pieces_ = batch;
  } else {
    pieces_.mutable_contributions()->append(batch.contributions());
    pieces_.mutable_interactions()->append(batch.interactions());
    pieces_.mutable_pair_columns()->append(batch.pair_columns());
    pieces_.mutable_pair_values()->append(batch.pair_values());
  }
  const bool is_last = outputs.first() + outputs.count() >= report_.model.outputs();
  return is_last ? WriteRows(reply.rows(), pieces_) : absl::OkStatus();
}

}  // namespace understory::cli
