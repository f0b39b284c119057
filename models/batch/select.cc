#include "models/batch/select.h"

#include <algorithm>

#include "models/base/status.h"
#include "models/batch/builder.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

// Appends runs of a view's values, with their validity, to a message.
class NumberCopier {
 public:
  NumberCopier(const Cells& cells, v1::Numbers& numbers)
      : cells_(cells), numbers_(numbers), copied_(numbers.values().size() / SizeOf(cells.type)) {
    numbers.set_type(static_cast<v1::DataType>(cells.type));
    numbers.set_codes(cells.codes);
  }

  void Copy(int64_t begin, int64_t end) {
    const int size = SizeOf(cells_.type);
    numbers_.mutable_values()->append(cells_.values + begin * size, (end - begin) * size);
    if (cells_.validity == nullptr && !cells_.has_sentinel && numbers_.validity().empty()) return;
    Cells flat = cells_;
    flat.layout = Layout::kDense;
    flat.width = 1;
    std::string& validity = *numbers_.mutable_validity();
    if (validity.empty()) {  // Earlier values, from another batch, were all present.
      validity.assign(copied_ / 8, '\xff');
      if (copied_ % 8 > 0) validity += static_cast<char>((1 << copied_ % 8) - 1);
    }
    for (int64_t i = begin; i < end; ++i, ++copied_) {
      if (copied_ % 8 == 0) validity += '\0';
      if (!std::isnan(ReadNumber(flat, i, 0).real)) {
        validity.back() |= static_cast<char>(1 << copied_ % 8);
      }
    }
  }

 private:
  const Cells& cells_;
  v1::Numbers& numbers_;
  int64_t copied_;
};

void SelectDense(const Cells& cells, std::span<const uint32_t> rows, v1::Numbers& selected) {
  NumberCopier copier(cells, selected);
  for (const int64_t row : rows) copier.Copy(row * cells.width, (row + 1) * cells.width);
}

void SelectSparse(const Cells& cells, std::span<const uint32_t> rows, v1::Sparse& selected) {
  std::optional<NumberCopier> copier;
  if (cells.values != nullptr) copier.emplace(cells, *selected.mutable_values());
  if (selected.offsets().empty()) AppendBytes<uint32_t>(0, *selected.mutable_offsets());
  for (const int64_t row : rows) {
    const int64_t begin = LoadAt<uint32_t>(cells.offsets, row);
    const int64_t end = LoadAt<uint32_t>(cells.offsets, row + 1);
    if (copier) copier->Copy(begin, end);
    selected.mutable_indices()->append(cells.indices + 4 * begin, 4 * (end - begin));
    AppendBytes<uint32_t>(selected.indices().size() / 4, *selected.mutable_offsets());
  }
}

// Views numbers whose count for each row is not known in advance, inferring it from their size.
absl::StatusOr<Cells> ViewPerRow(const v1::Numbers& numbers, int64_t rows) {
  const int size =
      v1::DataType_IsValid(numbers.type()) ? SizeOf(static_cast<DataType>(numbers.type())) : 1;
  const int64_t width =
      std::max<int64_t>(1, std::ssize(numbers.values()) / size / std::max<int64_t>(rows, 1));
  ASSIGN_OR_RETURN(Cells cells, ViewNumbers(numbers, rows * width));
  cells.width = width;
  return cells;
}

}  // namespace

void SelectRows(const Cells& cells, std::span<const uint32_t> rows, v1::Column& selected) {
  if (cells.layout != Layout::kText) return SelectDense(cells, rows, *selected.mutable_numbers());
  if (selected.text().offsets().empty()) {
    AppendBytes<uint32_t>(0, *selected.mutable_text()->mutable_offsets());
  }
  for (const uint32_t row : rows) {
    const Bytes text = ReadText(cells, row);
    if (cells.indices != nullptr) {
      const int32_t next = selected.text().offsets().size() / 4 - 1;
      AppendBytes<int32_t>(text.data == nullptr ? -1 : next,
                           *selected.mutable_text()->mutable_indices());
    }
    AppendText({text.data, text.size}, *selected.mutable_text());
  }
}

absl::StatusOr<BatchView> BatchView::Create(const v1::Batch& batch) {
  BatchView view(batch);
  const int64_t rows = batch.rows();
  const auto add = [&](const absl::StatusOr<Cells>& cells, std::string_view place) {
    if (cells.ok()) view.views_.push_back(*cells);
    return At(cells.status(), place);
  };
  for (const v1::Column& column : batch.columns()) {
    RETURN_IF_ERROR(add(ViewColumn(column, rows, 0), column.name()));
  }
  for (const v1::Block& block : batch.blocks()) {
    RETURN_IF_ERROR(add(ViewBlock(block, rows, 0, false), "block"));
  }
  if (batch.has_ids()) RETURN_IF_ERROR(add(ViewColumn(batch.ids(), rows, 0), "ids"));
  if (batch.has_base_margins()) {
    RETURN_IF_ERROR(add(ViewPerRow(batch.base_margins(), rows), "base_margins"));
  }
  if (batch.has_weights()) RETURN_IF_ERROR(add(ViewNumbers(batch.weights(), rows), "weights"));
  if (const v1::Column& labels = batch.labels(); batch.has_labels()) {
    RETURN_IF_ERROR(
        add(labels.has_numbers() ? ViewPerRow(labels.numbers(), rows) : ViewColumn(labels, rows, 0),
            "labels"));
  }
  if (batch.has_groups()) RETURN_IF_ERROR(add(ViewColumn(batch.groups(), rows, 0), "groups"));
  return view;
}

v1::Batch BatchView::Select(std::span<const uint32_t> rows) const {
  v1::Batch selected;
  Append(rows, selected);
  return selected;
}

void BatchView::Append(std::span<const uint32_t> rows, v1::Batch& selected) const {
  selected.set_rows(selected.rows() + rows.size());
  while (selected.columns_size() < batch_->columns_size()) selected.add_columns();
  while (selected.blocks_size() < batch_->blocks_size()) selected.add_blocks();
  auto cells = views_.begin();
  for (int i = 0; i < batch_->columns_size(); ++i) {
    v1::Column& copy = *selected.mutable_columns(i);
    copy.set_name(batch_->columns(i).name());
    SelectRows(*cells++, rows, copy);
  }
  for (int i = 0; i < batch_->blocks_size(); ++i) {
    const v1::Block& block = batch_->blocks(i);
    v1::Block& copy = *selected.mutable_blocks(i);
    *copy.mutable_names() = block.names();
    copy.set_width(block.width());
    if (block.has_dense()) {
      SelectDense(*cells++, rows, *copy.mutable_dense());
    } else {
      copy.mutable_sparse()->set_absent(block.sparse().absent());
      SelectSparse(*cells++, rows, *copy.mutable_sparse());
    }
  }
  if (batch_->has_ids()) SelectRows(*cells++, rows, *selected.mutable_ids());
  if (batch_->has_base_margins()) SelectDense(*cells++, rows, *selected.mutable_base_margins());
  if (batch_->has_weights()) SelectDense(*cells++, rows, *selected.mutable_weights());
  if (batch_->has_labels()) SelectRows(*cells++, rows, *selected.mutable_labels());
  if (batch_->has_groups()) SelectRows(*cells++, rows, *selected.mutable_groups());
}

}  // namespace understory
