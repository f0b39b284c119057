#include "server/what_if/search.h"

#include <algorithm>
#include <bit>

#include "models/base/status.h"
#include "server/what_if/edges.h"
#include "server/what_if/variants.h"

namespace understory::what_if {
namespace {

// A change must save this share of the cost to count as cheaper.
constexpr double kLeastSaving = 1e-12;
// The alternatives together may take this many steps more than the cheapest change did.
constexpr int64_t kStepsForAlternatives = 4000;

std::vector<uint32_t> IndicesOf(const VariedColumns& columns) {
  std::vector<uint32_t> indices;
  for (const VariedColumn& column : columns) indices.push_back(column.index);
  return indices;
}

}  // namespace

Search::Search(const Scorer& scorer, const VariedColumns& columns, const Goal& goal,
               const Query& query, int64_t row, uint32_t alternatives)
    : scorer_(scorer),
      columns_(columns),
      goal_(goal),
      query_(query),
      row_(row),
      alternatives_(alternatives),
      varied_(scorer.model().plan(), IndicesOf(columns), &query.rows, row),
      bounded_{Box::Spans(columns.size())} {
  for (const VariedColumn& column : columns) {
    const Dimension& dimension = dimensions_.emplace_back(column, column.ValueIn(query.rows, row));
    Interval readings = dimension.Readings(dimension.All());
    if (const Interval numbers = dimension.numbers(); numbers.has_numbers()) {
      readings.Include(numbers.low);
      readings.Include(numbers.high);
    }
    varied_.Set(dimensions_.size() - 1, readings);
  }
  varied_.Prune();
  tests_ = varied_.OpenTests();
}

void Search::FindEdgesOf(size_t column) {
  Dimension& dimension = dimensions_[column];
  if (!dimension.numbers().has_numbers()) return;
  std::vector<VariedRow::Test> own;
  std::ranges::copy_if(tests_, std::back_inserter(own), [&](const VariedRow::Test& test) {
    return varied_.ColumnsOf(test) == Mask{1} << column;
  });
  // Without them, spans are halved down to single values where they have to be.
  if (auto edges = FindEdges(varied_, column, dimension.numbers(), own)) {
    dimension.SetEdges(*std::move(edges));
  }
}

// Each column is first tried alone, which is quick and often the answer.
void Search::Restart() {
  Box all, same;
  for (const Dimension& dimension : dimensions_) {
    all.spans.push_back(dimension.All());
    same.spans.push_back({dimension.origin(), dimension.origin()});
  }
  boxes_ = {all};
  for (size_t i = dimensions_.size(); i-- > 0;) {
    boxes_.emplace_back(same).spans[i] = all.spans[i];
  }
}

absl::StatusOr<bool> Search::Step() {
  if (prepared_ < dimensions_.size()) {
    FindEdgesOf(prepared_++);
    if (prepared_ == dimensions_.size()) Restart();
    return true;
  }
  if (std::vector<Box>& boxes = neighbours_.empty() ? boxes_ : neighbours_; !boxes.empty()) {
    Box box = std::move(boxes.back());
    boxes.pop_back();
    RETURN_IF_ERROR(Explore(std::move(box), boxes));
    return ++steps_ < most_steps_;
  }
  is_done_ = !best_ || found_.size() == alternatives_;
  if (is_done_) return false;
  if (found_.empty()) most_steps_ = 2 * steps_ + kStepsForAlternatives;
  best_->answer.set_proven(true);
  found_.push_back(*std::exchange(best_, std::nullopt));
  Restart();
  return true;
}

// Cuts off what costs too much, or repeats an earlier change. Returns false if nothing is left.
bool Search::Narrow(Box& box) const {
  double cost = 0;
  Mask changed = 0;
  for (size_t i = 0; i < dimensions_.size(); ++i) {
    cost += dimensions_[i].CostOf(dimensions_[i].Cheapest(box.spans[i]));
    if (!box.spans[i].Has(dimensions_[i].origin())) changed |= Mask{1} << i;
  }
  for (const Change& earlier : found_) {
    const Mask left = earlier.columns & ~changed;
    if (left == 0) return false;
    if (!std::has_single_bit(left)) continue;
    const double origin = dimensions_[std::countr_zero(left)].origin();
    box.spans[std::countr_zero(left)] = {origin, origin};
  }
  if (!best_) return true;
  const double spare = best_->answer.cost() * (1 - kLeastSaving) - cost;
  for (size_t i = 0; i < dimensions_.size() && spare > 0; ++i) {
    const Dimension& dimension = dimensions_[i];
    Interval& span = box.spans[i];
    const double own = dimension.CostOf(dimension.Cheapest(span));
    span = dimension.CheaperThan(span, std::max(own + spare, std::nextafter(own, HUGE_VAL)));
  }
  return spare > 0;
}

VariedRow::Bounds Search::Bound(const Box& box) {
  for (size_t i = 0; i < dimensions_.size(); ++i) {
    const Interval& span = box.spans[i];
    if (span.low != bounded_.spans[i].low || span.high != bounded_.spans[i].high) {
      varied_.Set(i, dimensions_[i].Readings(span));
    }
  }
  bounded_ = box;
  return varied_.Bound();
}

// Makes the box's cheapest corner the best change, if it reaches the goal.
absl::StatusOr<bool> Search::TryCorner(const Box& box) {
  Change change;
  for (size_t i = 0; i < dimensions_.size(); ++i) {
    change.corner.spans.push_back(Interval::Of({dimensions_[i].Cheapest(box.spans[i])}));
  }
  if (!goal_.Headroom(Bound(change.corner))) return false;

  v1::Recourse& answer = change.answer;
  auto& changes = *answer.mutable_changes()->mutable_fields();
  Variants variants(scorer_.schema(), query_.rows);
  variants.Repeat(row_, 1);
  for (size_t i = 0; i < dimensions_.size(); ++i) {
    const double position = change.corner.spans[i].low;
    if (position == dimensions_[i].origin()) continue;
    const VariedColumn& column = columns_[i];
    variants.Set(0, column, dimensions_[i].ValueAt(position));
    changes[column.column().name] = column.Shown(dimensions_[i].ValueAt(position));
    (*answer.mutable_before()->mutable_fields())[column.column().name] =
        column.ShownIn(query_, row_);
    answer.set_cost(answer.cost() + dimensions_[i].CostOf(position));
    change.columns |= Mask{1} << i;
  }
  Query query = std::move(variants).ToQuery();
  ASSIGN_OR_RETURN(const ScoredRows scored, scorer_.Score(query));
  if (!goal_.IsMet(scored, 0)) return false;
  for (const double prediction : scored.Predictions(0)) answer.add_prediction(prediction);
  if (!scored.classes.empty()) answer.set_predicted_class(scorer_.classes()[scored.classes[0]]);
  if (!scored.scores.empty()) answer.set_score(scored.scores[0]);

  neighbours_.clear();
  for (size_t i = 0; i < dimensions_.size(); ++i) {
    if ((change.columns >> i & 1) == 0 || std::has_single_bit(change.columns)) continue;
    neighbours_.emplace_back(change.corner).spans[i] = dimensions_[i].All();
  }
  best_ = std::move(change);
  return true;
}

// The column that widens the bounds most or, among equals, whose span costs most to cross. Returns
// the number of columns if halving none of them could tighten the bounds.
size_t Search::ColumnToHalve(const Box& box, const VariedRow::Bounds& bounds) const {
  size_t chosen = dimensions_.size();
  std::pair<double, double> most{-1, 0};
  for (size_t i = 0; i < dimensions_.size(); ++i) {
    const Interval& span = box.spans[i];
    if ((bounds.open >> i & 1) == 0 || span.low == span.high) continue;
    const std::pair doubt{bounds.widths[i], dimensions_[i].CostAcross(span)};
    if (chosen == dimensions_.size() || doubt > most) std::tie(chosen, most) = std::pair(i, doubt);
  }
  return chosen;
}

// Any halves of the box are added to `boxes`.
absl::Status Search::Explore(Box box, std::vector<Box>& boxes) {
  if (!Narrow(box)) return absl::OkStatus();
  const VariedRow::Bounds bounds = Bound(box);
  if (!goal_.Headroom(bounds)) return absl::OkStatus();
  if (!box.corner_was_tried) {
    ASSIGN_OR_RETURN(const bool reached, TryCorner(box));
    if (reached) return absl::OkStatus();
  }
  const size_t column = ColumnToHalve(box, bounds);
  if (column == dimensions_.size()) return absl::OkStatus();
  Box near{box.spans, true}, far{box.spans, false};
  const auto [with_corner, without] = dimensions_[column].Halve(box.spans[column]);
  near.spans[column] = with_corner;
  far.spans[column] = without;
  // Until there is some change to beat, the likelier half goes first.
  if (!best_ && goal_.Headroom(Bound(far)) > goal_.Headroom(Bound(near))) std::swap(near, far);
  boxes.push_back(std::move(far));
  boxes.push_back(std::move(near));
  return absl::OkStatus();
}

v1::Recourse Search::Finish() && {
  if (best_) {
    best_->answer.set_proven(is_done_);
    found_.push_back(*std::move(best_));
  }
  v1::Recourse cheapest;
  if (found_.empty()) {
    cheapest.set_proven(is_done_);
    return cheapest;
  }
  cheapest = std::move(found_[0].answer);
  for (size_t i = 1; i < found_.size(); ++i) {
    *cheapest.add_alternatives() = std::move(found_[i].answer);
  }
  return cheapest;
}

}  // namespace understory::what_if
