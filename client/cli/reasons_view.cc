#include "client/cli/reasons_view.h"

#include <algorithm>

#include "models/base/status.h"
#include "models/batch/bytes.h"
#include "models/batch/wire.h"

namespace understory::cli {

absl::StatusOr<ReasonsView> ReasonsView::Create(const v1::ReasonTable& table, int64_t rows) {
  ReasonsView view(table);
  if (rows == 0) return view;
  const std::span indices = View<int32_t>(table.reasons());
  const std::span withheld = View<int32_t>(table.withheld());
  const std::span contributions = View<double>(table.contributions());
  const auto is_known = [&](int32_t index) { return index < table.headings_size(); };
  const size_t slots = rows * table.count();
  if (indices.size() != slots || contributions.size() != slots ||
      (!withheld.empty() && withheld.size() != slots) || !std::ranges::all_of(indices, is_known) ||
      !std::ranges::all_of(withheld, is_known)) {
    return Invalid("its reasons do not fit its rows");
  }
  view.reasons_.reserve(slots);
  int64_t cells = 0;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t at = row * table.count(); at < (row + 1) * table.count() && indices[at] >= 0;
         ++at) {
      const v1::ReasonTable::Heading& heading = table.headings(indices[at]);
      view.reasons_.emplace_back(&heading, contributions[at], indices[at], cells);
      cells += heading.columns_size();
    }
    view.starts_.push_back(view.reasons_.size());
  }
  if (std::ssize(table.cell_kinds()) != cells) return Invalid("its cells do not fit its reasons");
  ASSIGN_OR_RETURN(view.outcomes_, ViewText(table.outcomes(), rows, 0));
  ASSIGN_OR_RETURN(view.texts_, ViewText(table.cell_texts(), cells, 0));
  return view;
}

std::string_view ReasonsView::Outcome(int64_t row) const {
  const Bytes text = ReadText(outcomes_, row);
  return {text.data, text.size};
}

std::vector<std::string_view> ReasonsView::Withheld(int64_t row) const {
  std::vector<std::string_view> names;
  if (table_->withheld().empty()) return names;
  for (const int32_t index :
       View<int32_t>(table_->withheld()).subspan(row * table_->count(), table_->count())) {
    if (index >= 0) names.push_back(table_->headings(index).name());
  }
  return names;
}

TextCell ReasonsView::Cell(const Reason& reason, int column) const {
  const Bytes text = ReadText(texts_, reason.first_cell + column);
  const uint8_t kind = table_->cell_kinds()[reason.first_cell + column];
  return {static_cast<TextCell::Kind>(std::min<uint8_t>(kind, TextCell::kJson)),
          {text.data, text.size}};
}

void ReasonsView::AppendCells(const Reason& reason, std::string& out) const {
  const auto& columns = reason.heading->columns();
  for (int i = 0; i < columns.size(); ++i) {
    if (columns.size() > 1 || columns[i] != reason.heading->name()) {
      absl::StrAppend(&out, i > 0 ? ", " : "", columns[i], "=");
    }
    const TextCell cell = Cell(reason, i);
    out += cell.kind == TextCell::kMissing ? "(missing)" : cell.text;
  }
}

}  // namespace understory::cli
