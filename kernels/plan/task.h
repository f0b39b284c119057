// The three tasks that an engine can run, and the sizes of one row's results.
#pragma once

#include <cstdint>

namespace understory {

enum class Task : uint8_t { kTransform, kPredict, kExplain };

struct Work {
  bool operator==(const Work&) const = default;

  Task task = Task::kPredict;
  bool reproducible = false;  // CPU only: a row's answer has the same bits in any batch.
};

struct Shape {
  int64_t contributors = 0;  // Contributions per output: ContributionLayout::width.
  int64_t features = 0;
  int64_t outputs = 0;
  int64_t flags = 0;  // Columns that have a Policy::kFlag rule.
  int64_t pairs = 0;  // See PairPlan::cells.
};

}  // namespace understory
