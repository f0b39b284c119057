// How many of a query's rows fit in a reply that a client with gRPC's default limit can receive.
// It is worked out before any row is scored, from the most bytes that each could take.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "models/preprocessing/decoder.h"
#include "server/model/served_model.h"

namespace understory {

inline constexpr int64_t kMaxReplyBytes = 4 << 20;
// A reply lists the counts of this many columns at most.
inline constexpr int64_t kMostCounts = 1000;

// A row that is too large for one reply is cut by its outputs, and then `rows` is 1.
struct ReplyCapacity {
  int64_t rows = 0;
  std::optional<int64_t> outputs;  // How many fit in one reply, if a row must be cut.
};

// OUT_OF_RANGE if one output of one row, or one group that must stay whole, would not fit.
absl::StatusOr<ReplyCapacity> CapacityFor(const ServedModel& model, const Query& query);

// A summary has one reply however many rows there are, so this bounds the rows of each piece.
absl::StatusOr<ReplyCapacity> CapacityForSummary(const ServedModel& model, const Query& query);

// The bytes that a reply has left for its rows, and the most of them that one row's problems take.
int64_t BytesForRows(const ServedModel& model, const Query& query);
int64_t ProblemBytes(const ServedModel& model, const Query& query);

// Whether room is kept for every cell to be an unseen category. Where the rows must share one
// reply, that would turn away ordinary requests, so such flags get only the room that is left over.
bool ListsEveryFlag(const Query& query);

// These two are for Transform, in its two directions.
absl::StatusOr<ReplyCapacity> CapacityForFeatures(const ServedModel& model, const Query& query);
absl::StatusOr<ReplyCapacity> CapacityForDecoded(const ServedModel& model, const Query& query,
                                                 const Decoder& decoder);

}  // namespace understory
