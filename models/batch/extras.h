// Checks what a batch says about its rows besides their cells.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "models/batch/rows.h"
#include "understory/v1/batch.pb.h"

namespace understory {

// The views point into the batch, which must have rows. `first_row` numbers the rows in errors.
absl::StatusOr<Extras> ViewExtras(const v1::Batch& batch, int64_t outputs, int64_t first_row);

}  // namespace understory
