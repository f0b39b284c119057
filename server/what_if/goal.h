// What recourse must reach: a class, a range of predictions, a range of scores, or several at once.
#pragma once

#include <optional>
#include <string_view>

#include "server/scoring/scorer.h"
#include "server/what_if/varied_row.h"

namespace understory::what_if {

// Keeps a pointer to the model.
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

  // How far past the goal the best row within the bounds could be, or unset if none could meet it.
  // The search drops a box that has none, and tries the box with more first.
  std::optional<double> Headroom(VariedRow::Bounds bounds) const;

 private:
  std::optional<double> HeadroomForClass(const Intervals& margins, const Intervals& final) const;

  const CompiledModel* model_ = nullptr;
  std::optional<uint32_t> class_;
  std::optional<Interval> prediction_;
  uint32_t output_ = 0;
  std::optional<Interval> score_;
};

}  // namespace understory::what_if
