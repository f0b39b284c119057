// Options for reading files of rows. Most override what would be inferred from a file's contents.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace understory {

enum class RowsFormat : uint8_t { kAuto, kCsv, kJsonl, kLibsvm };

// What to do with spaces around a category, where the model does not list its categories.
enum class Spaces : uint8_t { kRefuse, kKeep, kDrop };

struct FileOptions {
  RowsFormat format = RowsFormat::kAuto;
  std::string encoding;
  std::optional<char> delimiter;
  std::optional<char> decimal;
  std::optional<bool> header;
  Spaces spaces = Spaces::kRefuse;
  bool keep_empty_rows = false;  // A line of delimiters alone is a row of missing values.
  bool keep_going = false;       // A cell that is not a number is left for the server to report.
  std::vector<std::string> columns;  // Names for a table's columns, in place of its header's.
  std::vector<std::string> keep;     // Columns to hand over as they are, beside the batches.
  int64_t batch_bytes = 1 << 20;     // About how large a batch grows before it is handed over.
};

// Receives remarks on how a file was understood.
using Note = std::function<void(const std::string&)>;

}  // namespace understory
