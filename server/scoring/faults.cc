#include "server/scoring/faults.h"

#include <limits>

#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/dates.h"
#include "models/batch/row_error.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

constexpr size_t kMostCellsBytes = 500;  // Replies leave room for an error of about this size.

std::string CauseInDerived(Fault fault, const Program& program, const Rows& rows, int64_t row) {
  std::string cells;
  for (const uint32_t column : program.Subject(SubjectOf(fault)).columns) {
    const Place place = rows.place_as_sent(column);
    const Cells& source = rows.sources[place.source];
    const std::string value = CellText(source, row, place.position);
    const std::string more = absl::StrCat(cells.empty() ? " where " : " and ",
                                          Quote(program.schema().columns()[column].name), " is ",
                                          value.empty()                    ? "missing"
                                          : source.layout == Layout::kText ? Quote(value)
                                                                           : value);
    if (cells.size() + more.size() > kMostCellsBytes) break;
    cells += more;
  }
  return absl::StrCat(ProblemOf(fault) == Problem::kInfinite ? "it is infinite" : "it is undefined",
                      cells, ", and the trained model refuses such a row");
}

}  // namespace

std::string CauseOf(Fault fault, const Program& program, const Rows& rows, int64_t row) {
  const Schema& schema = program.schema();
  if (SubjectOf(fault) >= schema.size()) return CauseInDerived(fault, program, rows, row);
  const Rows::Cell cell(row, SubjectOf(fault));
  const Place place = rows.place(cell.second);
  const Cells& cells = rows.sources[place.source];
  const std::string value = CellText(cells, row, place.position);
  const Rules& rules = schema.columns()[cell.second].rules;
  switch (ProblemOf(fault)) {
    case Problem::kUnreadable:
      return rows.unreadable.at(cell);
    case Problem::kUnseen:
      return absl::StrCat(
          rows.unseen.contains(cell) ? rows.unseen.at(cell)
                                     : (cells.codes ? "code " : "") + Quote(value),
          " was not seen in training; the model's description lists the categories");
    case Problem::kOutOfRange:
      if (schema.columns()[cell.second].kind == Column::Kind::kDate &&
          std::abs(ParseDouble(value).value_or(0)) > kLatestDate) {
        return absl::StrCat(value,
                            " is too large for a date; send seconds since 1970, not milliseconds");
      }
      if (rules.low == std::numeric_limits<double>::min()) {
        return absl::StrCat(value, " is no exposure, which must be a finite number above zero");
      }
      return absl::StrCat(value, " is outside the allowed range, ", FormatNumber(rules.low), " to ",
                          FormatNumber(rules.high));
    case Problem::kInfinite:
      if (!std::isinf(RoundToFloat32(ParseDouble(value).value_or(0)))) {
        return absl::StrCat(
            Quote(value),
            " leads to an infinite feature, as a division by zero would, which the model refuses");
      }
      return absl::StrCat(value,
                          " is infinite in float32, which the model refuses; leave the cell empty "
                          "if it is missing");
    default:
      return "the value is missing, which this column does not allow; send a value";
  }
}

absl::Status CheckFaults(const Program& program, const Part& part, int64_t rows_before) {
  for (int64_t i = 0; i < part.count; ++i) {
    const Fault fault = part.results->faults[part.at + i];
    if (fault == kNoFault) continue;
    return AtCell(Invalid(CauseOf(fault, program, *part.rows, part.first + i)),
                  rows_before + part.first + i, program.Subject(SubjectOf(fault)).name,
                  static_cast<ErrorKind>(ProblemOf(fault)));
  }
  return absl::OkStatus();
}

}  // namespace understory
