// Curves: how the prediction changes as one column varies and the others stay as they are. A single
// row's curve is its individual conditional expectation; the mean over rows is partial dependence.
//
// The work has two stages. For each column a Sweep finds the values worth trying. Copies of the
// rows with those values then go through the scorer, in batches, like any other rows.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "server/what_if/sweep.h"
#include "server/what_if/turns.h"

namespace understory::what_if {

// The memory for the changed rows that are being scored.
inline constexpr int64_t kSweepingBytes = 384 << 10;

// Estimates for one row's curves, or for one set of means.
struct CurveCosts {
  static CurveCosts Of(const Scorer& scorer, const VariedColumns& columns);

  double finding_nanoseconds = 0;  // For the values to try.
  double row_nanoseconds = 0;      // For scoring a row at all of those.
  int64_t reply_bytes = 0;
  int64_t held_bytes = 0;
};

// Keeps references to the scorer and the columns. FindEach and AddToMeans work on the compute
// threads. Until `on_end` is called, this object and the rows must live, and no other method may be
// used. Rows that the model rejected as they were sent are left out.
class Curves {
 public:
  using List = google::protobuf::RepeatedPtrField<v1::Curve>;

  Curves(const Scorer& scorer, const VariedColumns& columns) : scorer_(scorer), columns_(columns) {}

  // Finds each row's own curves, which WriteRow then gives in the order of the rows.
  void FindEach(const ScoredRows& scored, const std::atomic<bool>* cancelled, OnEnd on_end);
  void WriteRow(const ScoredRows& scored, int64_t row, List& list);

  // Or adds the rows, by their weights, to the means.
  void AddToMeans(const ScoredRows& scored, const std::atomic<bool>* cancelled, OnEnd on_end);
  void WriteMeans(List& list) const;

 private:
  // Some values of one sweep, on one row.
  struct Run {
    size_t sweep = 0;
    double weight = 0;
    int64_t first = 0;
    int64_t count = 0;
  };

  void Start(const ScoredRows& scored, const std::atomic<bool>* cancelled, OnEnd on_end);
  void End(const absl::Status& status);
  bool FindSweep();
  void ScoreMore();
  Query NextQuery();
  void AddUp(const ScoredRows& answers);

  const Scorer& scorer_;
  const VariedColumns& columns_;
  bool of_means_ = false;
  std::vector<Sweep> sweeps_;  // [column] for means, and otherwise [usable row][column].
  size_t written_ = 0;

  // For the rows in hand.
  const ScoredRows* scored_ = nullptr;
  const std::atomic<bool>* cancelled_ = nullptr;
  OnEnd on_end_;
  std::vector<int64_t> usable_;  // Among the query's rows.
  size_t next_pair_ = 0;         // The row and column to score next, in [usable row][column].
  int64_t next_value_ = 0;       // Among the values of their sweep.
  Query query_;
  std::vector<Run> runs_;  // What is in that query.
};

}  // namespace understory::what_if
