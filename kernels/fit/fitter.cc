#include "kernels/fit/fitter.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "kernels/fit/state_writer.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/records.h"
#include "models/batch/row_error.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

constexpr size_t kMostColumns = 1 << 16;
constexpr size_t kBacklogInAll = 1 << 21;

struct Source {
  Cells cells;
  uint32_t position = 0;
  bool repeated = false;
};

struct Sources {
  absl::flat_hash_map<std::string_view, Source> by_name;
  std::vector<std::string> names;
};

absl::StatusOr<Sources> SourcesOf(const v1::Batch& batch, int64_t rows_before) {
  if (batch.rows() > kMaxBatchRows) {
    return Invalid("the batch has ", batch.rows(), " rows, and the limit is ", kMaxBatchRows);
  }
  Sources sources;
  const auto add = [&](const std::string& name, const Source& source) {
    const auto [entry, is_new] = sources.by_name.emplace(name, source);
    entry->second.repeated = !is_new;
    if (is_new) sources.names.push_back(name);
  };
  for (const v1::Column& column : batch.columns()) {
    ASSIGN_OR_RETURN(const Cells cells, At(ViewColumn(column, batch.rows(), rows_before), "column ",
                                           Quote(column.name())));
    add(column.name(), {cells});
  }
  for (const v1::Block& block : batch.blocks()) {
    if (std::cmp_not_equal(block.names_size(), block.width())) {
      return Invalid("a fit needs a name for each of a block's columns");
    }
    ASSIGN_OR_RETURN(const Cells cells,
                     At(ViewBlock(block, batch.rows(), rows_before, true), "block"));
    for (uint32_t i = 0; i < block.width(); ++i) add(block.names(i), {cells, i});
  }
  return sources;
}

absl::StatusOr<std::vector<uint32_t>> TrainingRows(const v1::FitRequest& request, uint32_t count,
                                                   int64_t rows_before) {
  std::vector<uint32_t> rows;
  if (!request.has_training()) {
    rows.resize(count);
    std::iota(rows.begin(), rows.end(), 0);
    return rows;
  }
  ASSIGN_OR_RETURN(const Cells marks, At(ViewNumbers(request.training(), count), "training"));
  for (uint32_t row = 0; row < count; ++row) {
    const double mark = ReadNumber(marks, row, 0).real;
    if (mark == 1) rows.push_back(row);
    if (mark == 0 || mark == 1) continue;
    return AtRow(Invalid("its training mark is ", std::isnan(mark) ? "missing" : FormatNumber(mark),
                         ", and must be true or false"),
                 rows_before + row);
  }
  return rows;
}

bool LooksCategorical(const Tally& tally, bool untyped) {
  // Without types, gaps make a column of integers one of floats, as they do in pandas.
  return tally.type == Tally::Type::kInteger
             ? tally.counts.size() <= kMostInferredCategories && !(untyped && tally.missing > 0)
             : tally.type != Tally::Type::kReal;
}

}  // namespace

absl::Status Fitter::SetOptions(const v1::FitOptions& options) {
  options_ = options;
  if (!v1::FitOptions::Fill_IsValid(options.fill())) {
    return Invalid("fill is not a FitOptions.Fill");
  }
  if (!options.constants().empty() && options.fill() != v1::FitOptions::FILL_CONSTANT) {
    return Invalid("constants are used only when the fill is constant");
  }
  if (options.label_is_class() && options.label().empty()) {
    return Invalid("label_is_class needs a label");
  }
  return absl::OkStatus();
}

absl::Status Fitter::ChooseColumns(const std::vector<std::string>& present) {
  std::vector<std::pair<std::string, Role>> chosen;
  for (const std::string& name : options_.categorical()) {
    chosen.emplace_back(name, Role::kCategorical);
  }
  for (const std::string& name : options_.continuous()) {
    chosen.emplace_back(name, Role::kContinuous);
  }
  const bool infers = chosen.empty();
  for (const std::string& name : present) {
    if (!infers || (name == options_.label() && !name.empty())) continue;
    chosen.emplace_back(name, options_.orders().contains(name)      ? Role::kCategorical
                              : options_.constants().contains(name) ? Role::kContinuous
                                                                    : Role::kInferred);
  }
  if (chosen.empty() || chosen.size() > kMostColumns) {
    return Invalid("a fit takes from 1 to ", kMostColumns,
                   " columns besides the label, and this has ", chosen.size());
  }
  if (!options_.label().empty()) chosen.emplace_back(options_.label(), Role::kLabel);

  absl::flat_hash_map<std::string, Role> roles;
  const size_t backlog = std::clamp<size_t>(kBacklogInAll / chosen.size(), 1 << 10, 1 << 16);
  for (const auto& [name, role] : chosen) {
    if (name.empty()) return Invalid("a column has no name; name it, or list the ones to fit");
    if (!roles.emplace(name, role).second) {
      return Invalid("column ", Quote(name), " is listed twice");
    }
    columns_.push_back({role, ColumnTally(name, backlog)});
  }
  for (const auto& [name, order] : options_.orders()) {
    if (roles.contains(name) && roles[name] != Role::kContinuous) continue;
    return Invalid(Quote(name), " has an order, but is not a categorical column or the label");
  }
  for (const auto& [name, constant] : options_.constants()) {
    if (roles.contains(name) && roles[name] == Role::kContinuous) continue;
    return Invalid(Quote(name), " has a constant, but is not a continuous column");
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::Batch> Fitter::BatchOf(const v1::FitRequest& request) {
  if (columns_.empty()) {
    std::vector<std::string> keys;
    for (const auto& [key, value] : request.records(0).fields()) keys.push_back(key);
    std::ranges::sort(keys);  // A record has no order of its own.
    RETURN_IF_ERROR(ChooseColumns(keys));
  }
  options_.set_untyped(true);
  v1::Batch batch;
  batch.set_rows(request.records_size());
  for (const Fitted& fitted : columns_) {
    v1::Column& column = *batch.add_columns();
    column.set_name(fitted.tally.name());
    for (int row = 0; row < request.records_size(); ++row) {
      const auto& fields = request.records(row).fields();
      const auto found = fields.find(column.name());
      RETURN_IF_ERROR(AtCell(found == fields.end()
                                 ? AbsentFromRecord(column.name())
                                 : AppendUntyped(found->second, *column.mutable_text()),
                             rows_ + row, column.name()));
    }
  }
  return batch;
}

absl::Status Fitter::AddBatch(const v1::Batch& batch, const v1::FitRequest& request) {
  if (batch.rows() == 0 && batch.columns().empty() && batch.blocks().empty()) {
    return absl::OkStatus();
  }
  if (batch.has_weights()) return Invalid("a fit takes no weights; every training row counts once");
  ASSIGN_OR_RETURN(const Sources sources, SourcesOf(batch, rows_));
  if (columns_.empty()) RETURN_IF_ERROR(ChooseColumns(sources.names));
  ASSIGN_OR_RETURN(const std::vector<uint32_t> rows, TrainingRows(request, batch.rows(), rows_));
  for (Fitted& column : columns_) {
    const std::string& name = column.tally.name();
    const auto found = sources.by_name.find(name);
    if (found == sources.by_name.end()) return Invalid("the rows lack column ", Quote(name));
    const Source& source = found->second;
    if (source.repeated) return Invalid("column ", Quote(name), " appears twice");
    const int64_t others = memory_.bytes() - column.tally.Bytes();
    RETURN_IF_ERROR(column.tally.Add(source.cells, source.position, rows, rows_, *counter_));
    RETURN_IF_ERROR(At(memory_.Resize(others + column.tally.Bytes()), "the fit stopped at column ",
                       Quote(name), " after ", Count(rows_ + batch.rows(), "row")));
  }
  rows_ += batch.rows();
  training_rows_ += std::ssize(rows);
  return absl::OkStatus();
}

absl::Status Fitter::Add(const v1::FitRequest& request) {
  if (!std::exchange(started_, true)) {
    RETURN_IF_ERROR(SetOptions(request.options()));
  } else if (request.has_options()) {
    return Invalid("only a fit's first request may have options");
  }
  if (request.records().empty()) return AddBatch(request.batch(), request);
  if (request.has_batch()) return Invalid("the request has both records and a batch; send one");
  ASSIGN_OR_RETURN(const v1::Batch batch, BatchOf(request));
  return AddBatch(batch, request);
}

ColumnTally::Text Fitter::TextOf(const Fitted& column) const {
  using enum ColumnTally::Text;
  if (column.role == Role::kContinuous) return kNumbers;
  const auto order = options_.orders().find(column.tally.name());
  if (order != options_.orders().end()) return order->second.texts().empty() ? kNumbers : kText;
  return options_.untyped() ? kNumbersIfAllAre : kText;
}

absl::StatusOr<v1::FitResponse> Fitter::Finish() && {
  if (training_rows_ == 0) {
    return Invalid(rows_ == 0
                       ? "there are no rows"
                       : absl::StrCat("none of the ", rows_, " rows is in the training split"),
                   ", so there is nothing to fit");
  }
  v1::FitResponse response;
  response.set_rows(rows_);
  response.set_training_rows(training_rows_);
  StateWriter writer(options_, *counter_, response);
  for (Fitted& column : columns_) {
    const std::string name = column.tally.name();
    const ColumnTally::Text text = TextOf(column);
    ASSIGN_OR_RETURN(const Tally tally, std::move(column.tally).Finish(text, *counter_));
    const bool is_label = column.role == Role::kLabel;
    if (!tally.mistyped_numbers.ok() &&
        (column.role == Role::kInferred ||
         (is_label && !options_.label_is_class() && !options_.orders().contains(name)))) {
      return RowError::Of(tally.mistyped_numbers)
          .AttachTo(Invalid(tally.mistyped_numbers.message(), ", or say that the column is ",
                            is_label ? "classes" : "categorical"));
    }
    const bool is_categorical =
        column.role == Role::kCategorical ||
        (column.role == Role::kInferred && LooksCategorical(tally, options_.untyped()));
    RETURN_IF_ERROR(At(is_label         ? writer.SetLabel(tally)
                       : is_categorical ? writer.AddCategorical(name, tally)
                                        : writer.AddContinuous(name, tally),
                       "column ", Quote(name)));
  }
  RETURN_IF_ERROR(std::move(writer).Finish());
  return response;
}

}  // namespace understory
