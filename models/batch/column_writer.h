// Converts cells one at a time into the layout that the kernels read for a column. This is the slow
// path, for records and for cells that were sent as text instead of numbers, or the reverse.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "models/batch/rows.h"
#include "models/batch/schema.h"

namespace understory {

// An error names the value and the remedy, and adds no cell; the caller adds row and column. Keeps
// references to `schema` and `rows`.
class ColumnWriter {
 public:
  ColumnWriter(const Schema& schema, uint32_t column, Rows& rows);

  void AddMissing();
  absl::Status AddNumber(Number number);
  absl::Status AddText(std::string_view text);

  // Makes the cells a new source of the rows, and returns its place.
  Place Finish() &&;

 private:
  void AppendText(std::string_view text);
  void AppendCode(int32_t code, std::string_view as_sent);

  const Column& column_;
  const uint32_t index_;
  Rows& rows_;
  std::string values_;   // Text, int32 codes or float64 numbers.
  std::string offsets_;  // Used only for text.
  std::string indices_;  // Used only for text, to tell a missing cell from an empty one.
};

}  // namespace understory
