// Finds the cheapest change to one row that reaches a goal, by branch and bound.
//
// A *box* gives each varied column a span of values. Nothing in a box costs less than its cheapest
// corner, and VariedRow bounds what the model could predict anywhere in it. A box is dropped if it
// cannot reach the goal, or cannot beat the best change so far. It is finished if its corner
// reaches the goal, as the model itself must confirm. Any other box is halved. When no box is left,
// the best change is proven. Going depth first, the search holds only a few boxes at a time.
//
// Each alternative is a further *round* of the same search, in which a change must leave alone at
// least one column of every change that was found before.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "server/what_if/dimension.h"
#include "server/what_if/goal.h"

namespace understory::what_if {

// For one thread at a time. Keeps references to all that it is given.
class Search {
 public:
  Search(const Scorer& scorer, const VariedColumns& columns, const Goal& goal, const Query& query,
         int64_t row, uint32_t alternatives);

  // Does a little of the work. Returns false once there is none left.
  absl::StatusOr<bool> Step();

  // The best so far, if it is called before the work is done.
  v1::Recourse Finish() &&;

 private:
  using Mask = VariedRow::Mask;

  struct Box {
    using Spans = absl::InlinedVector<Interval, 8>;

    Spans spans;
    bool corner_was_tried = false;
  };

  struct Change {
    Box corner;
    Mask columns = 0;
    v1::Recourse answer;
  };

  void FindEdgesOf(size_t column);
  void Restart();
  absl::Status Explore(Box box, std::vector<Box>& boxes);
  bool Narrow(Box& box) const;
  VariedRow::Bounds Bound(const Box& box);
  absl::StatusOr<bool> TryCorner(const Box& box);
  size_t ColumnToHalve(const Box& box, const VariedRow::Bounds& bounds) const;

  const Scorer& scorer_;
  const VariedColumns& columns_;
  const Goal& goal_;
  const Query& query_;
  const int64_t row_;
  const uint32_t alternatives_;

  std::vector<Dimension> dimensions_;
  VariedRow varied_;
  Box bounded_;                         // What varied_ is set to.
  std::vector<VariedRow::Test> tests_;  // Those that are open in the whole box.
  size_t prepared_ = 0;                 // How many columns have their edges.

  std::vector<Box> boxes_;  // A stack of those still to explore.
  // Boxes that free one column of the best change. They go first, to find a cheaper one sooner.
  std::vector<Box> neighbours_;
  std::optional<Change> best_;
  std::vector<Change> found_;  // The best of each earlier round.
  int64_t steps_ = 0;
  int64_t most_steps_ = INT64_MAX;
  bool is_done_ = false;
};

}  // namespace understory::what_if
