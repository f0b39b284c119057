#include "client/decisions/logged_rows.h"

#include <algorithm>
#include <set>

#include "models/batch/builder.h"

namespace understory {
namespace {

void AppendCells(const v1::DecisionRecord& record, int column, v1::Text& text) {
  for (const v1::DecisionRow& row : record.rows()) {
    // Empty text can be a category, so a missing cell is told apart by its index.
    const bool is_there = column < row.cells_size() && row.cells(column).has_string_value();
    AppendBytes<int32_t>(is_there ? text.indices().size() / 4 : -1, *text.mutable_indices());
    AppendText(is_there ? row.cells(column).string_value() : std::string(), text);
  }
}

}  // namespace

bool HoldsDecisions(const v1::DecisionRecord& record) {
  return !record.rows().empty() && !record.method().starts_with("WhatIf") &&
         !record.method().starts_with("Recourse");
}

void AppendLoggedCells(const v1::DecisionRecord& record, const std::string& name, v1::Text& text) {
  AppendCells(record, std::ranges::find(record.columns(), name) - record.columns().begin(), text);
}

v1::Batch LoggedBatch(const v1::DecisionRecord& record, const v1::Model& model) {
  v1::Batch batch;
  batch.set_rows(record.rows_size());
  for (int i = 0; i < record.columns_size(); ++i) {
    v1::Column& column = *batch.add_columns();
    column.set_name(record.columns(i));
    AppendCells(record, i, *column.mutable_text());
  }
  // A wide model's unused columns are not recorded.
  if (record.columns_size() < model.columns_size()) {
    const std::set<std::string_view> recorded(record.columns().begin(), record.columns().end());
    v1::Block& unused = *batch.add_blocks();
    for (const v1::ColumnInfo& column : model.columns()) {
      if (!recorded.contains(column.name())) unused.add_names(column.name());
    }
    unused.set_width(unused.names_size());
    unused.mutable_sparse()->mutable_offsets()->resize(4 * (record.rows_size() + size_t{1}));
  }
  std::vector<double> base_margins;
  const bool has_labels =
      std::ranges::any_of(record.rows(), [](const auto& row) { return !row.label().empty(); });
  for (const v1::DecisionRow& row : record.rows()) {
    base_margins.insert(base_margins.end(), row.base_margin().begin(), row.base_margin().end());
    if (has_labels) AppendText(row.label(), *batch.mutable_labels()->mutable_text());
  }
  if (!base_margins.empty()) SetNumbers(*batch.mutable_base_margins(), base_margins);
  return batch;
}

}  // namespace understory
