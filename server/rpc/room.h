// How many of a query's rows fit in a reply that a client with default limits can receive.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "server/rpc/query.h"

namespace understory {

// A reply lists the counts of this many columns at most.
inline constexpr int64_t kMostCounts = 1000;

// Worked out before any rows are scored, from the most bytes that each could take. OUT_OF_RANGE if
// one output of one row, or one group that must stay whole, would pass 4 MiB.
absl::StatusOr<ReplyRoom> RoomFor(const Query& query);

// How many rows the reply that starts at row `first` takes.
int64_t RowsInReply(const Query& query, int64_t first);

}  // namespace understory
