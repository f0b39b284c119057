// Converts cells one at a time into the layout that the kernels read for a column: the slow road,
// for plain records and for text sent where the model has numbers.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "models/batch/rows.h"
#include "models/batch/schema.h"

namespace understory {

// Errors name the value and the remedy; the caller adds row and column. Keeps a reference to
// `column`.
class ColumnWriter {
 public:
  explicit ColumnWriter(const Column& column);

  void AddMissing();
  absl::Status AddNumber(Number number);
  absl::Status AddText(std::string_view text);

  // Moves the cells into `rows` as a new source.
  Place MoveInto(Rows& rows) &&;

 private:
  void AppendText(std::string_view text);

  const Column& column_;
  std::string values_;   // Text, int32 codes or float64 numbers.
  std::string offsets_;  // Text only.
};

}  // namespace understory
