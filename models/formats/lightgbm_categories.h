// Works out which columns LightGBM's `pandas_categorical` lists belong to.
//
// The file has one list of levels for each pandas column of category type, in column order, but
// does not say which columns those were. They need not be the columns split as categories: an
// ordered one is split as a number, and a column of plain integers can be split as categories.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "models/batch/schema.h"

namespace understory {

// What the file tells about one column.
struct ColumnEvidence {
  std::string_view info;     // From feature_infos: "[min:max]", "3:0:1" or "none".
  bool categorical = false;  // Training treated it as categorical.
  bool used = false;         // Some tree tests it.
};

// Parses the lists in the JSON that follows "pandas_categorical:".
absl::StatusOr<std::vector<Vocabulary>> ReadLevels(std::string_view json);

// Returns each list's column, in the ordered assignment that fits the training values and uses the
// fewest non-categorical columns. Fails if two such assignments differ on a column that trees test.
absl::StatusOr<std::vector<uint32_t>> AssignLevels(std::span<const Vocabulary> lists,
                                                   std::span<const ColumnEvidence> columns);

}  // namespace understory
