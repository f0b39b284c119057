// Works out how a delimited file is laid out, from its first lines and the model's columns.
//
// The delimiter is the one that reveals most of the columns' names, and the header is the line that
// has them. Without such a line, cells match columns by position, and a header is recognised by
// having words where rows have numbers. FileOptions can override each of these guesses.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/files/options.h"
#include "understory/v1/models.pb.h"

namespace understory {

struct TableLayout {
  char delimiter = ',';
  std::optional<char> decimal;        // Unset until a number has shown it.
  int64_t lines_before_rows = 0;      // A title and a header, if it has them.
  size_t width = 0;                   // Cells in a row.
  std::vector<size_t> cell_of;        // The cell that holds each of the model's columns.
  std::vector<size_t> kept_cells;     // The same for FileOptions::keep.
  std::vector<size_t> numeric_cells;  // Those cells that may hold numbers.
};

// `sample` is the file's first whole lines. If it is ambiguous, the error names the flag to pass.
absl::StatusOr<TableLayout> FindLayout(std::string_view sample, const v1::Model& model,
                                       FileOptions options, const Note& note);

}  // namespace understory
