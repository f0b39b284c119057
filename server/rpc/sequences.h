// What a reply says about groups of rows: their boundaries, ranks and totals.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "server/rpc/query.h"

namespace understory {

// Whether the rows have the groups that the options ask about.
absl::Status CheckSequenceOptions(const Query& query);

// `batch` holds the answers of `count` of the query's rows from `first` on, with NaN margins in
// those that were rejected.
void AddSequences(const Query& query, int64_t first, int64_t count, v1::ResultBatch& batch);

}  // namespace understory
