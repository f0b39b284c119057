// Reads rows in the JSON and text forms of KServe, MLflow, SageMaker and Vertex AI into a batch.
// Each column becomes numbers if all of its cells are numbers, and otherwise text.
#pragma once

#include "server/http/route.h"

namespace understory::http {

enum class TableForm : uint8_t {
  // A list of rows, each a list or an object; or one object of columns. An object's values may be
  // lists, which makes it several rows.
  kInstances,
  kRecords,  // A list of objects. As in pandas, a key that only some have is missing in the rest.
  kSplit,    // {"columns": [...], "data": [[...], ...]}
};

using ClaimBytes = absl::FunctionRef<absl::Status(int64_t)>;

// Columns that the model does not take are passed over, unless its own have no names.
absl::StatusOr<v1::Batch> BatchOfJson(const Json& json, TableForm form, const Schema& schema,
                                      ClaimBytes claim);

// CSV, JSON Lines or LIBSVM, read as the command line reads a file. `content_type` is the header's
// value. 415 if it is none of those.
absl::StatusOr<v1::Batch> BatchOfText(std::string_view body, std::string_view content_type,
                                      const ServedModel& model, ClaimBytes claim);

// In lower case, and without parameters.
std::string MediaTypeOf(std::string_view content_type);

}  // namespace understory::http
