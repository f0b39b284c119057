// One reader for each format of rows file. Callers use RowFiles instead.
#pragma once

#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "client/files/batch_writer.h"
#include "client/files/options.h"
#include "client/files/text_input.h"
#include "understory/v1/models.pb.h"

namespace understory {

// Some rows of a file.
struct FileRows {
  v1::Batch batch;
  Kept kept;  // One for each of FileOptions::keep.
};

class RowReader {
 public:
  virtual ~RowReader() = default;

  // Reads rows until there are enough for a batch, or returns false at the end of the file.
  virtual absl::StatusOr<bool> Fill() = 0;

  // Returns the complete rows that were read since the last call, even after an error.
  virtual FileRows Take() = 0;

  // How much of the file has been read, from 0 to 1, if its rows can be counted in advance.
  virtual std::optional<double> ShareRead() const { return std::nullopt; }
};

// The readers keep references to their arguments.
absl::StatusOr<std::unique_ptr<RowReader>> OpenTable(TextInput& input, std::string_view sample,
                                                     const v1::Model& model, BatchWriter& writer,
                                                     const FileOptions& options, const Note& note);
std::unique_ptr<RowReader> OpenJson(TextInput& input, const v1::Model& model, BatchWriter& writer,
                                    const FileOptions& options);
std::unique_ptr<RowReader> OpenLibsvm(TextInput& input, const v1::Model& model,
                                      int64_t batch_bytes);

absl::StatusOr<std::unique_ptr<RowReader>> OpenColumnar(const std::string& path,
                                                        const v1::Model& model, BatchWriter& writer,
                                                        const FileOptions& options);

// Whether it is a Parquet or Arrow file, even a damaged one. A pipe is never taken for either.
bool IsColumnar(const std::string& path);

// Returns the names of such a file's columns, without those of pandas' index.
absl::StatusOr<std::vector<std::string>> ColumnarNames(const std::string& path);

// Returns the keys of the first object in `sample`, which is the start of a JSON file.
absl::StatusOr<std::vector<std::string>> FirstKeys(std::string_view sample);

}  // namespace understory
