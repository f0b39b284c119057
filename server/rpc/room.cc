#include "server/rpc/room.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_cat.h"

namespace understory {
namespace {

constexpr int64_t kMaxReplyBytes = 4 << 20;
constexpr int64_t kEnvelopeBytes = 1024;  // The model's name and digest, ranges and field headers.
constexpr int64_t kHeaderBytes = 4;       // A field's tag and length.
constexpr int64_t kErrorBytes = 700;      // A quoted value, fully escaped, and its remedy.

// The starts of the groups that no reply may cut; none if any cut will do.
std::span<const uint32_t> WholeGroups(const Query& query) {
  const Extras& extras = query.rows.extras;
  if (query.sequences.ranks() || query.sequences.totals() == v1::SequenceOptions::LEVEL_SEQUENCE) {
    return extras.sequence_starts;
  }
  return query.sequences.totals() == v1::SequenceOptions::LEVEL_SUBSEQUENCE
             ? extras.subsequence_starts
             : std::span<const uint32_t>();
}

// A row's bytes, apart from its contributions' values.
int64_t FixedBytes(const Query& query, const Shape& shape) {
  const ServedModel& model = *query.model;
  const bool explains = query.work.task == Task::kExplain;
  const Extras& extras = query.rows.extras;
  int64_t bytes = shape.outputs * (explains ? 24 : 16) + 4 + extras.longest_id;
  if (!extras.sequence_starts.empty()) bytes += 16 + shape.outputs * 20;
  if (query.as_records) bytes += 5 * kHeaderBytes + model.longest_name;
  if (query.as_records && explains) {
    bytes += std::min(model.all_name_bytes, shape.columns * model.longest_name) +
             shape.columns * 3 * kHeaderBytes;
  }
  const int64_t problem = model.longest_name + 6 * kHeaderBytes;
  return bytes + std::max(shape.flags * problem, query.keep_going ? problem + kErrorBytes : 0);
}

}  // namespace

absl::StatusOr<ReplyRoom> RoomFor(const Query& query) {
  const Shape shape = query.model->plan->shape(query.work);
  if (query.rows.count == 0) return ReplyRoom{1, shape.outputs};
  const int64_t counts = std::min<int64_t>(query.model->schema().size(), kMostCounts) *
                         (query.model->longest_name + 5 * kHeaderBytes);
  const int64_t room =
      kMaxReplyBytes - kEnvelopeBytes - counts - (query.work.sparse ? 4 * shape.columns : 0);
  const int64_t fixed = FixedBytes(query, shape);
  const bool totals = query.sequences.totals() != v1::SequenceOptions::LEVEL_UNSPECIFIED;
  const int64_t each_output =
      query.work.task == Task::kExplain ? (totals ? 8 : 4) * shape.columns : 0;
  if (fixed + each_output > room) {
    return absl::OutOfRangeError(absl::StrCat("one row's contributions for ", shape.columns,
                                              " columns do not fit in a reply of 4 MiB",
                                              !query.work.sparse ? "; set sparse"
                                              : query.as_records ? "; send the rows as a batch"
                                                                 : ""));
  }
  const int64_t rows = room / (fixed + each_output * shape.outputs);
  const std::span<const uint32_t> starts = WholeGroups(query);
  for (size_t i = 0; i < starts.size(); ++i) {
    const int64_t size = (i + 1 < starts.size() ? starts[i + 1] : query.rows.count) - starts[i];
    if (size <= rows) continue;
    return absl::OutOfRangeError(absl::StrCat(
        "the group that starts at row ", query.first_row + starts[i] + 1, " has ", size,
        " rows, and only ", rows, " fit in a reply; ask for no ranks or totals"));
  }
  return rows > 0 ? ReplyRoom{rows, shape.outputs} : ReplyRoom{1, (room - fixed) / each_output};
}

int64_t RowsInReply(const Query& query, int64_t first) {
  const int64_t end = first + query.room.rows;
  if (end >= query.rows.count) return query.rows.count - first;
  const std::span<const uint32_t> starts = WholeGroups(query);
  return (starts.empty() ? end : *--std::ranges::upper_bound(starts, end)) - first;
}

}  // namespace understory
