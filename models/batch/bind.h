// Checks a request's rows and matches them to a model's columns.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "google/protobuf/struct.pb.h"
#include "models/batch/rows.h"
#include "models/batch/schema.h"
#include "understory/v1/batch.pb.h"

namespace understory {

using Records = google::protobuf::RepeatedPtrField<google::protobuf::Struct>;

// The result points into `batch`, except for columns that had to be converted. `first_row` is the
// number of rows that came before, for error messages.
absl::StatusOr<Rows> Bind(const Schema& schema, const v1::Batch& batch, int64_t first_row = 0);

// The result owns its cells.
absl::StatusOr<Rows> Bind(const Schema& schema, const Records& records, int64_t first_row = 0);

}  // namespace understory
