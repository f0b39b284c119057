// Reads rows from CSV, TSV and other delimited files.
#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "client/files/csv_record.h"
#include "client/files/decimal_mark.h"
#include "client/files/row_readers.h"
#include "client/files/table_layout.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

class TableReader final : public RowReader {
 public:
  TableReader(TextInput& input, TableLayout layout, BatchWriter& writer, bool keep_empty_rows,
              Note note)
      : input_(input),
        layout_(std::move(layout)),
        writer_(writer),
        keep_empty_rows_(keep_empty_rows),
        note_(std::move(note)),
        record_(layout_.delimiter) {}

  absl::StatusOr<bool> Fill() override {
    while (!writer_.full()) {
      ASSIGN_OR_RETURN(const bool more, ReadRecord());
      if (!more) return false;
      if (IsRow()) RETURN_IF_ERROR(At(AddRow(), "line ", input_.line_number()));
    }
    return true;
  }

  FileRows Take() override { return {writer_.Take(), writer_.TakeKept()}; }

 private:
  absl::StatusOr<bool> ReadRecord() {
    std::string_view line;
    int64_t first_line = 0;
    for (size_t bytes = 0;; bytes += line.size() + 1) {
      ASSIGN_OR_RETURN(const bool more, input_.ReadLine(line));
      if (!more && first_line == 0) return false;
      if (!more || bytes > TextInput::kLongestLine) {
        return Invalid("line ", first_line, ": a quote is never closed");
      }
      if (input_.line_number() <= layout_.lines_before_rows) continue;
      if (first_line == 0) first_line = input_.line_number();
      const CsvRecord::State state = record_.AddLine(line);
      if (state == CsvRecord::State::kComplete) return true;
      if (state == CsvRecord::State::kTextAfterQuote) {
        return Invalid("line ", first_line,
                       ": text follows a closing quote; write a quote within a cell as \"\"");
      }
    }
  }

  // A spreadsheet saves an empty row as delimiters alone. In a table of one column that is an empty
  // line, whereas "" is how pandas writes a missing value.
  bool IsRow() {
    if (record_.blank() && layout_.width > 1) return false;
    const auto is_empty = [](std::string_view cell) {
      return absl::StripAsciiWhitespace(cell).empty();
    };
    const bool is_empty_row = record_.blank() || (record_.cells().size() > 1 &&
                                                  std::ranges::all_of(record_.cells(), is_empty));
    if (!is_empty_row || keep_empty_rows_) return true;
    if (note_ != nullptr) {
      std::exchange(note_, nullptr)(absl::StrCat(
          "line ", input_.line_number(),
          " is an empty row, and such lines are skipped; --keep-empty-rows scores them"));
    }
    return false;
  }

  absl::Status AddRow() {
    const std::vector<std::string_view>& cells = record_.cells();
    if (cells.size() < layout_.width ||
        !std::all_of(cells.begin() + layout_.width, cells.end(),
                     [](std::string_view cell) { return cell.empty(); })) {
      return Invalid("it has ", Count(cells.size(), "cell"), " where ", layout_.width,
                     " are expected, with ", Quote({&layout_.delimiter, 1}), " between them");
    }
    if (!layout_.decimal) RETURN_IF_ERROR(LearnDecimal(cells, layout_));
    for (size_t i = 0; i < layout_.cell_of.size(); ++i) {
      RETURN_IF_ERROR(writer_.Add(i, cells[layout_.cell_of[i]], layout_.decimal.value_or('.')));
    }
    for (size_t i = 0; i < layout_.kept_cells.size(); ++i) {
      const std::string_view text = cells[layout_.kept_cells[i]];
      writer_.Keep(i, {text.empty() ? TextCell::kMissing : TextCell::kText, text});
    }
    writer_.EndRow();
    return absl::OkStatus();
  }

  TextInput& input_;
  TableLayout layout_;
  BatchWriter& writer_;
  const bool keep_empty_rows_;
  Note note_;  // Emptied once it has been used.
  CsvRecord record_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RowReader>> OpenTable(TextInput& input, std::string_view sample,
                                                     const v1::Model& model, BatchWriter& writer,
                                                     const FileOptions& options, const Note& note) {
  ASSIGN_OR_RETURN(TableLayout layout, FindLayout(sample, model, options, note));
  return std::make_unique<TableReader>(input, std::move(layout), writer, options.keep_empty_rows,
                                       note);
}

}  // namespace understory
