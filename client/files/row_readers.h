// One reader for each format of rows file. Callers use RowFiles instead.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "client/files/batch_writer.h"
#include "client/files/options.h"
#include "client/files/text_input.h"
#include "understory/v1/models.pb.h"

namespace understory {

class RowReader {
 public:
  virtual ~RowReader() = default;

  // Reads rows until there are enough for a batch, or returns false at the end of the file.
  virtual absl::StatusOr<bool> Fill() = 0;

  // Returns the complete rows that were read since the last call, even after an error.
  virtual v1::Batch Take() = 0;
};

// The readers keep references to their arguments.
absl::StatusOr<std::unique_ptr<RowReader>> OpenTable(TextInput& input, std::string_view sample,
                                                     const v1::Model& model, BatchWriter& writer,
                                                     const FileOptions& options, const Note& note);
std::unique_ptr<RowReader> OpenJson(TextInput& input, const v1::Model& model, BatchWriter& writer);
std::unique_ptr<RowReader> OpenLibsvm(TextInput& input, const v1::Model& model,
                                      int64_t batch_bytes);

// Returns the keys of the first object in `sample`, which is the start of a JSON file.
absl::StatusOr<std::vector<std::string>> FirstKeys(std::string_view sample);

}  // namespace understory
