// What can be asked of a model, and the sizes of its answers.
#pragma once

#include <cstdint>

namespace understory {

enum class Task : uint8_t { kTransform, kPredict, kExplain };

struct Work {
  bool operator==(const Work&) const = default;

  Task task = Task::kPredict;
  bool reproducible = false;  // CPU only: a row's bits must not depend on the rows beside it.
  bool sparse = false;        // Contributions are over Plan::credited_columns alone.
};

struct Shape {
  int64_t columns = 0;  // That have a contribution.
  int64_t features = 0;
  int64_t outputs = 0;
  int64_t flags = 0;  // Columns whose rules flag.
};

}  // namespace understory
