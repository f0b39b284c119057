#include "models/batch/extras.h"

#include <algorithm>
#include <cmath>

#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/row_error.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

absl::StatusOr<Cells> ViewFinite(const v1::Numbers& numbers, int64_t rows, int64_t width,
                                 double least, int64_t first_row) {
  ASSIGN_OR_RETURN(Cells cells, ViewNumbers(numbers, rows * width));
  for (int64_t i = 0; i < rows * width; ++i) {
    const double value = ReadNumber(cells, i, 0).real;
    if (std::isfinite(value) && value >= least) continue;
    return AtRow(Invalid(FormatNumber(value), " is not a finite number",
                         least == 0 ? " of zero or more" : ""),
                 first_row + i / width, ErrorKind::kOutOfRange);
  }
  cells.width = width;
  return cells;
}

absl::Status ViewIds(const v1::Column& ids, int64_t rows, int64_t first_row, Extras& extras) {
  ASSIGN_OR_RETURN(extras.ids, ViewColumn(ids, rows, first_row));
  // An id also takes at most one byte of validity, or eight bytes of offset and index.
  extras.longest_id = 9;
  for (int64_t row = 0; ids.has_text() && row < rows; ++row) {
    extras.longest_id = std::max<int64_t>(extras.longest_id, ReadText(*extras.ids, row).size + 12);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint32_t>> ReadStarts(std::string_view bytes, int64_t rows) {
  if (bytes.size() % 4 != 0) {
    return Invalid("it holds ", Count(bytes.size(), "byte"), ", which is not whole uint32s");
  }
  std::vector<uint32_t> starts(bytes.size() / 4);
  for (size_t i = 0; i < starts.size(); ++i) {
    starts[i] = LoadAt<uint32_t>(bytes.data(), i);
    if (i == 0 && starts[i] != 0) {
      return Invalid("the first start is ", starts[i], ", but must be 0");
    }
    if (i > 0 && starts[i] <= starts[i - 1]) {
      return Invalid("start ", i, " is ", starts[i], ", which does not rise from ", starts[i - 1]);
    }
    if (starts[i] >= rows) {
      return Invalid("start ", i, " is ", starts[i], ", but there are ", Count(rows, "row"),
                     "; do not list the end");
    }
  }
  return starts;
}

absl::Status ReadSequences(const v1::Batch& batch, Extras& extras) {
  ASSIGN_OR_RETURN(extras.sequence_starts,
                   At(ReadStarts(batch.sequence_starts(), batch.rows()), "sequence_starts"));
  ASSIGN_OR_RETURN(extras.subsequence_starts,
                   At(ReadStarts(batch.subsequence_starts(), batch.rows()), "subsequence_starts"));
  if (extras.subsequence_starts.empty()) return absl::OkStatus();
  if (extras.sequence_starts.empty()) {
    return Invalid("subsequence_starts is set without sequence_starts");
  }
  for (const uint32_t start : extras.sequence_starts) {
    if (std::ranges::binary_search(extras.subsequence_starts, start)) continue;
    return Invalid("subsequence_starts lacks ", start,
                   ", where a sequence starts; sub-sequences must nest");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Extras> ViewExtras(const v1::Batch& batch, int64_t outputs, int64_t first_row,
                                  const Loan* loan) {
  const int64_t rows = batch.rows();
  Extras extras;
  if (batch.has_ids()) RETURN_IF_ERROR(At(ViewIds(batch.ids(), rows, first_row, extras), "ids"));
  if (IsLent(batch.base_margins(), loan)) {  // The lender has asked GpuMemory::IsFinite.
    ASSIGN_OR_RETURN(extras.base_margins,
                     At(loan->Find(batch.base_margins().values(), rows, outputs), "base_margins"));
  } else if (batch.has_base_margins()) {
    ASSIGN_OR_RETURN(
        extras.base_margins,
        At(ViewFinite(batch.base_margins(), rows, outputs, -HUGE_VAL, first_row), "base_margins"));
  }
  if (batch.has_weights()) {
    ASSIGN_OR_RETURN(extras.weights,
                     At(ViewFinite(batch.weights(), rows, 1, 0, first_row), "weights"));
  }
  if (batch.has_labels()) {
    absl::StatusOr<Cells> labels = ViewColumn(batch.labels(), rows, first_row);
    if (!labels.ok() && batch.labels().has_numbers() && outputs > 1) {
      labels = At(ViewNumbers(batch.labels().numbers(), rows * outputs),
                  "a row has one, or one for each output");
      if (labels.ok()) labels->width = outputs;
    }
    ASSIGN_OR_RETURN(extras.labels, At(labels, "labels"));
  }
  if (batch.has_groups()) {
    ASSIGN_OR_RETURN(extras.groups, At(ViewColumn(batch.groups(), rows, first_row), "groups"));
  }
  RETURN_IF_ERROR(ReadSequences(batch, extras));
  return extras;
}

}  // namespace understory
