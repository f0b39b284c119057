// Converts cells one at a time into the layout that the kernels read for a column: the slow road,
// for plain records and for text sent where the model has numbers.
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
  std::string offsets_;  // Text only, with
  std::string indices_;  // indices that tell missing from empty.
};

}  // namespace understory
