// From an engine's results to reply messages.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "server/rpc/query.h"

namespace understory {

using Replies = std::vector<std::unique_ptr<google::protobuf::Message>>;

// The replies for the query's rows from `first` on, whose results these are: one reply, unless the
// row has to be cut by outputs. A rejected row makes it an error, unless the query keeps going.
absl::StatusOr<Replies> MakeReplies(const Query& query, int64_t first, Results results);

}  // namespace understory
