// From an engine's results to reply messages that a client with default limits can receive.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "server/rpc/query.h"

namespace understory {

using Replies = std::vector<std::unique_ptr<google::protobuf::Message>>;

// What fits in one reply of under 4 MiB. If `outputs` is not all of them, `rows` is 1.
struct ReplyRoom {
  int64_t rows = 0;
  int64_t outputs = 0;
};

// OUT_OF_RANGE if not even one output of one row fits.
absl::StatusOr<ReplyRoom> RoomFor(const Query& query);

// The replies for the query's rows from `first` on, whose results these are: one reply, unless the
// row has to be cut by outputs. A row with a fault makes it an error.
absl::StatusOr<Replies> MakeReplies(const Query& query, int64_t first, Results results);

}  // namespace understory
