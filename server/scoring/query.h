// What a caller asks about some rows. It is the one description of that work, from the door that
// made it to the ScoredRows that answer it.
#pragma once

#include <atomic>
#include <cmath>
#include <cstdint>
#include <memory>

#include "models/batch/records.h"
#include "models/batch/rows.h"
#include "server/scoring/explain_settings.h"

namespace understory {

// What to work out over a batch's groups of rows. See SequenceOptions in inference.proto.
struct GroupOptions {
  enum class Level : uint8_t { kNone, kSequence, kSubsequence };

  bool ranks = false;
  Level totals = Level::kNone;
  bool mean = false;
};

// The caller fills in the first part, and a Scorer or Transformer accepts it and fills in the rest.
// After that it is immutable, so any number of threads may score pieces of it.
struct Query {
  // For choosing a device. Rows that are on the GPU already count as endless work for the CPU.
  double CpuNanoseconds() const { return rows.is_lent ? HUGE_VAL : rows.count * row_nanoseconds; }

  Rows rows;                         // Bound to the model's schema.
  const Records* records = nullptr;  // What `rows` was made from, unless that was a batch.
  int64_t first_row = 0;             // How many rows came before these, for numbering them.
  bool keep_going = false;           // A bad row is rejected alone, and does not fail the query.
  bool reproducible = false;         // See Work.
  bool observed = true;              // False for rows that are only being tried, as by a search.
  bool feature_values = false;       // An explanation is to have ScoredRows::feature_values.
  bool reason_table = false;         // The reply is to give reasons as buffers.
  bool one_reply = false;            // Its answers cannot be cut into several replies.
  GroupOptions groups;
  std::shared_ptr<const ExplainSettings> explain;  // Null for predictions alone.
  // Where the GPU may leave the answers if they need nothing more. ScoredRows then lacks them, and
  // has only the baselines that all rows share.
  KeptAnswers kept;

  Task task = Task::kPredict;
  // Null until they are prepared. A stream hands those of its first query on to the others.
  std::shared_ptr<const Engines> engines;
  double row_nanoseconds = 0;  // The estimated work in one row; see CostModel.
  bool on_gpu = false;
};

// The rows of a query to score in one go, and how to schedule them. See Job.
struct Piece {
  int64_t first = 0;
  int64_t count = 0;
  bool quick = false;
  const std::atomic<bool>* cancelled = nullptr;
};

}  // namespace understory
