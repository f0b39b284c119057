#include "client/files/decimal_mark.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "client/files/cell_text.h"
#include "client/files/table_sample.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

// How many records are searched for the decimal mark.
constexpr size_t kSampledRecords = 2000;

// "1,234" and "1.234" might be either; "1,5", "0,123" and "1234.567" are fractions.
bool MightGroupThousands(std::string_view number) {
  number = absl::StripPrefix(absl::StripPrefix(absl::StripAsciiWhitespace(number), "-"), "+");
  const size_t mark = number.find_first_of(",.");
  return mark >= 1 && mark <= 3 && number[0] != '0' && number.size() == mark + 4;
}

}  // namespace

absl::Status FindDecimal(std::string_view sample, TableLayout& layout) {
  // With one column a comma could also be a delimiter, unless the header shows that it is not.
  bool comma_may_delimit = layout.width == 1;
  for (const SampledRecord& record : SplitRecords(sample, layout.delimiter, kSampledRecords)) {
    const bool has_comma = absl::StrContains(record.cells[0], ',');
    if (record.last_line == layout.lines_before_rows && !has_comma) comma_may_delimit = false;
    if (record.last_line <= layout.lines_before_rows || record.cells.size() != layout.width) {
      continue;
    }
    if (comma_may_delimit && has_comma && !layout.numeric_cells.empty() &&
        IsNumberOrMissing(record.cells[0])) {
      return Invalid("line ", record.last_line, ": ", Quote(record.cells[0]),
                     " could be a fraction or two cells; pass --decimal , or --delimiter ,");
    }
    // An ambiguous number is reported later, when the reader reaches its line.
    LearnDecimal(std::vector<std::string_view>(record.cells.begin(), record.cells.end()), layout)
        .IgnoreError();
    if (layout.decimal) break;
  }
  // Between commas a fraction has a point, or it would need quotes, and the sample had none.
  if (!layout.decimal && layout.delimiter == ',' && layout.width > 1 &&
      !absl::StrContains(sample, '"')) {
    layout.decimal = '.';
  }
  if (!layout.decimal && comma_may_delimit) layout.decimal = '.';
  return absl::OkStatus();
}

absl::Status LearnDecimal(std::span<const std::string_view> cells, TableLayout& layout) {
  absl::Status doubt;
  for (const size_t i : layout.numeric_cells) {
    const std::string_view cell = cells[i];
    const size_t at = cell.find_first_of(",.");
    if (at == std::string_view::npos || !IsNumberOrMissing(cell)) continue;
    // Points group thousands only where commas are decimal, and such files have semicolons.
    if (!MightGroupThousands(cell) || (cell[at] == '.' && layout.delimiter != ';')) {
      layout.decimal = cell[at];
      return absl::OkStatus();
    }
    doubt.Update(Invalid(Quote(cell), " could be a fraction or thousands; pass --decimal ",
                         cell.substr(at, 1), " or save the file without thousands separators"));
  }
  return doubt;
}

}  // namespace understory
