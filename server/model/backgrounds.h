// From a background's raw rows to what the trees see of them.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "server/model/served_model.h"

namespace understory {

// Its rows, or the sample of them that it asks for. They suit every grouping of the model.
absl::StatusOr<BinnedRows> BinBackground(const v1::Background& message, const ServedModel& model);

// The rows that the seed puts first, in their own order; all of them if `count` is 0.
absl::StatusOr<BinnedRows> Sample(const BinnedRows& rows, uint32_t count, uint64_t seed);

}  // namespace understory
