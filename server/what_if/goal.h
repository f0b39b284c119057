// What recourse must reach: a class, a range of predictions, a range of scores, or several at once.
#pragma once

#include <optional>
#include <string_view>

#include "server/scoring/scorer.h"
#include "server/what_if/varied_row.h"

namespace understory::what_if {

// It refers to the model.
class Goal {
 public:
  // As in RecourseRequest.
  struct Options {
    std::string_view to;
    std::optional<Interval> prediction;
    std::optional<uint32_t> output;
    std::optional<Interval> score;
  };

  static absl::StatusOr<Goal> Resolve(const CompiledModel& model, const Options& options);

  bool IsMet(const ScoredRows& scored, int64_t row) const;

  // Unset if no row within the bounds can meet the goal. Otherwise it is higher for bounds that
  // reach further past the goal.
  std::optional<double> Promise(VariedRow::Bounds bounds) const;

 private:
  std::optional<double> PromiseOfClass(const Intervals& margins, const Intervals& final) const;

  const CompiledModel* model_ = nullptr;
  std::optional<uint32_t> class_;
  std::optional<Interval> prediction_;
  uint32_t output_ = 0;
  std::optional<Interval> score_;
};

}  // namespace understory::what_if
