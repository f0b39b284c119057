// The interface through which the program reads Parquet and Arrow files, and writes Parquet.
//
// client/arrow implements it in a shared library that is loaded on first use. Apache Arrow depends
// on the SDKs of three clouds, and this keeps them out of a server that never opens such a file.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/columns/columns.h"

namespace understory {

// Some rows, as they are read from or written to a Parquet or Arrow file.
struct ColumnBatch {
  int64_t rows = 0;
  Kept kept;
  std::vector<PlainColumn> plain;
};

// A Parquet or Arrow file that is being read. An error names the row group or the column.
class ColumnarInput {
 public:
  virtual ~ColumnarInput() = default;

  virtual std::vector<std::string> Names() const = 0;
  // The file's metadata under this key, or empty text.
  virtual std::string Metadata(const std::string& key) const = 0;

  // Chooses the columns to read, by position. Call it once, before Next. A plain column of text is
  // returned as a dictionary.
  virtual absl::Status Choose(std::vector<size_t> plain, std::vector<size_t> kept,
                              int64_t batch_bytes) = 0;
  // The last batch has no rows.
  virtual absl::StatusOr<ColumnBatch> Next() = 0;
  virtual std::optional<double> ShareRead() const = 0;
};

// A Parquet file that is being written. The first batch, which may be empty, settles the types.
class ParquetOutput {
 public:
  struct Options {
    std::vector<std::string> kept_names;
    std::map<std::string, std::string> metadata;
    std::function<absl::Status(std::string_view)> append;  // Takes the file's bytes.
  };

  virtual ~ParquetOutput() = default;

  virtual absl::Status Write(const ColumnBatch& batch) = 0;
  // Writes the footer. There must have been a batch.
  virtual absl::Status Finish() = 0;
};

struct ArrowLibrary {
  absl::StatusOr<std::unique_ptr<ColumnarInput>> (*open)(const std::string& path);
  std::unique_ptr<ParquetOutput> (*create)(ParquetOutput::Options options);
};

// The shared library defines an ArrowLibrary of this name.
inline constexpr char kArrowSymbol[] = "kUnderstoryArrow";

// Loads understory_arrow.so from the program's own folder, once.
absl::StatusOr<const ArrowLibrary*> LoadArrow();

}  // namespace understory
