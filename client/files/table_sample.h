// Splits a *sample*, the first whole lines of a delimited file, into records. The file's delimiter,
// header and decimal mark are guessed from those before any row is read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "client/files/options.h"

namespace understory {

// How many records are searched for a header and a delimiter.
inline constexpr size_t kTopRecords = 30;

struct SampledRecord {
  int64_t last_line = 0;  // Counted from 1. A quoted cell may span several lines.
  std::vector<std::string> cells;
};

using SampledRecords = std::vector<SampledRecord>;

// Returns the delimiter that the options name, or else all the usual ones.
std::string DelimitersToTry(const FileOptions& options);

// Returns at most `most` records, and skips blank lines and malformed records.
SampledRecords SplitRecords(std::string_view sample, char delimiter, size_t most);

// Returns the most common number of cells in a record.
size_t UsualWidth(const SampledRecords& records);

// Returns the names of a table's columns, for when no model says which to look for.
absl::StatusOr<std::vector<std::string>> FindHeader(std::string_view sample,
                                                    const FileOptions& options, const Note& note);

}  // namespace understory
