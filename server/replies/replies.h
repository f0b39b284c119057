// Writes scored rows as the replies of Predict, Explain, Summarize and Transform.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "server/replies/capacity.h"
#include "server/scoring/summary.h"

namespace understory {

using Messages = std::vector<std::unique_ptr<google::protobuf::Message>>;

inline Messages OneMessage(std::unique_ptr<google::protobuf::Message> message) {
  Messages messages;
  messages.push_back(std::move(message));
  return messages;
}

// It is one reply, unless `capacity` says that the row must be cut by outputs.
Messages WriteReplies(const ServedModel& model, ScoredRows scored, ReplyCapacity capacity);

// The rows must have come as a batch, and have reasons.
void WriteReasonTable(const Schema& schema, const ScoredRows& scored, v1::ReasonTable& table);

// `engines` are those that explained the rows.
absl::StatusOr<std::unique_ptr<v1::SummarizeResponse>> WriteSummary(const ServedModel& model,
                                                                    const ExplainSettings& settings,
                                                                    const Engines& engines,
                                                                    Summaries summaries);

// `labels` is set if targets were asked for, to the query's rows bound to the label's schema.
absl::StatusOr<Messages> WriteFeatures(const ServedModel& model, const ScoredRows& scored,
                                       const std::optional<Rows>& labels);
absl::StatusOr<Messages> WriteDecoded(const ServedModel& model, const Query& query,
                                      const Decoder& decoder, int64_t first, int64_t count);

// If there are too many columns to list, those with unseen categories come first.
void WriteCounts(const Schema& schema, const decltype(Results::counts)& counts,
                 google::protobuf::RepeatedPtrField<v1::ColumnCounts>& list);

// Lists the problems of a reply that has `bytes` so far. Returns how many flags found no room.
int64_t WriteProblems(const ScoredRows& scored, absl::FunctionRef<int64_t()> bytes,
                      google::protobuf::RepeatedPtrField<v1::RowProblem>& list);

// Sets the fields that every reply about rows has, once it has its answers. The later replies of a
// row that was cut leave out its counts and problems.
template <typename Reply>
void WriteHeading(const ServedModel& model, const ScoredRows& scored, bool is_first, Reply& reply) {
  *reply.mutable_model() = model.id();
  reply.mutable_rows()->set_first(scored.query.first_row + scored.first);
  reply.mutable_rows()->set_count(scored.count());
  if (!is_first) return;
  WriteCounts(model.transformer().schema(), scored.results.counts, *reply.mutable_counts());
  const int64_t unlisted =
      WriteProblems(scored, [&] { return reply.ByteSizeLong(); }, *reply.mutable_problems());
  // Curves and recourse have so few rows in a reply that there is always room.
  if constexpr (requires { reply.unlisted_flags(); }) reply.set_unlisted_flags(unlisted);
}

}  // namespace understory
