// A query that a call has accepted, and copies of some of its rows for another model to score.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/replies/capacity.h"

namespace understory {

struct Request;

// A query, with all that must stay alive until its last piece has been answered.
struct HeldQuery : Query {
  std::shared_ptr<const ServedModel> model;
  std::shared_ptr<const Request> request;
  const v1::Batch* batch = nullptr;  // What `rows` was made from, unless that was records.
  ReplyCapacity capacity;
  std::optional<Rows> labels;           // For a transform that gives targets.
  std::shared_ptr<const void> options;  // Anything else that the call read from the request.

  std::string asked_for;                      // The model, as the caller named it.
  std::shared_ptr<const ServedModel> shadow;  // Null unless some of its rows are to go to one.
  // For the decision log.
  std::string options_json;
  int64_t record_bytes = 0;  // For each row; 0 unless the rows are to be recorded.
};

// The numbers of at most `most` of that many rows, evenly spread.
std::vector<uint32_t> SpreadOver(int64_t rows, int64_t most);

// Rows as the caller sent them, so that any model can take its own columns.
struct RowSample {
  static absl::StatusOr<RowSample> Of(const HeldQuery& query, std::span<const uint32_t> rows);

  // Predicts on this thread, unobserved, and keeps going. The result refers to this and `query`.
  absl::StatusOr<ScoredRows> Score(const Scorer& scorer, Query& query) const;

  Records records;
  v1::Batch batch;
};

}  // namespace understory
