// Works out how a delimited file is laid out, from its beginning and from what the model takes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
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

// Sets the decimal mark if a number in the row shows it. Otherwise fails on a number whose mark
// could also group thousands.
absl::Status LearnDecimal(std::span<const std::string_view> cells, TableLayout& layout);

// Returns the names of a table's columns, for when no model says which to look for.
absl::StatusOr<std::vector<std::string>> FindHeader(std::string_view sample,
                                                    const FileOptions& options, const Note& note);

// Returns the index in `names` of each of the model's columns. Exact matches come first; then case,
// spaces, dashes and underscores are ignored.
absl::StatusOr<std::vector<size_t>> MatchNames(std::span<const std::string> names,
                                               const v1::Model& model);
// The same for FileOptions::keep.
absl::StatusOr<std::vector<size_t>> MatchKept(std::span<const std::string> names,
                                              std::span<const std::string> keep);

}  // namespace understory
