// Estimates the time that one row takes, in nanoseconds of one CPU core. It is right to a factor of
// two or three, which is enough to divide up work, bound queues and refuse oversized requests.
#pragma once

#include <cstdint>

#include "kernels/plan/plan.h"
#include "kernels/plan/task.h"

namespace understory {

// What an explanation involves beyond path-dependent contributions.
struct ExplainCost {
  int64_t background_rows = 0;
  double walked_share = 0;  // The fraction of the trees that are walked for each background row.
  double pair_share = 0;    // The fraction of the outputs that have pairs.
};

class CostModel {
 public:
  explicit CostModel(const Plan& plan);

  double RowNanoseconds(Task task, const ExplainCost& extra = {}) const;
  // How many PairSteps the whole plan could need.
  int64_t pair_steps() const { return pair_steps_; }

 private:
  // Nanoseconds for one row. Those for the two walks are for one background row.
  double transform_ = 0;
  double predict_ = 0;
  double explain_ = 0;
  double pairs_ = 0;
  double tables_ = 0;
  double walk_ = 0;
  double hybrid_walk_ = 0;
  int64_t pair_steps_ = 0;
};

}  // namespace understory
