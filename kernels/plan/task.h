// What can be asked of a model, and the sizes of its answers.
#pragma once

#include <cstdint>

namespace understory {

enum class Task : uint8_t { kTransform, kPredict, kExplain };

struct Shape {
  int64_t columns = 0;
  int64_t features = 0;
  int64_t outputs = 0;
};

}  // namespace understory
