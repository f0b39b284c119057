// The counting and summing behind fitting preprocessing, which the CPU and GPU each implement.
//
// Every fitted statistic comes from a column's distinct values and their exact counts. Sums run
// over those in ascending order and in fixed blocks, so every device gives the same bits, however
// the rows were ordered or batched.
#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "models/batch/cells.h"

namespace understory {

struct KeyCount {
  int64_t key = 0;
  int64_t count = 0;
};

struct TextCount {
  uint32_t row = 0;  // The first row that holds the text.
  int64_t count = 0;
};

struct ValueCount {
  double value = 0;
  int64_t count = 0;
};

// A float64 sum that keeps what rounding would lose: Neumaier's method.
struct CompensatedSum {
  UNDERSTORY_HOST_DEVICE void Add(double value) {
    const double total = sum + value;
    lost += std::fabs(sum) >= std::fabs(value) ? (sum - total) + value : (value - total) + sum;
    sum = total;
  }
  UNDERSTORY_HOST_DEVICE double value() const { return sum + lost; }

  double sum = 0;
  double lost = 0;
};

// The sum of the values' distances from a center, and the sum of the squared distances.
struct Sums {
  CompensatedSum first;
  CompensatedSum second;
};

struct BlockSummer {
  static constexpr int64_t kBlock = 256;

  UNDERSTORY_HOST_DEVICE int64_t blocks() const { return (count + kBlock - 1) / kBlock; }
  UNDERSTORY_HOST_DEVICE Sums operator()(int64_t block) const {
    Sums sums;
    for (int64_t i = block * kBlock; i < (block + 1) * kBlock && i < count; ++i) {
      const double distance = values[i].value - center;
      sums.first.Add(distance * values[i].count);
      sums.second.Add(distance * distance * values[i].count);
    }
    return sums;
  }

  const ValueCount* values = nullptr;
  int64_t count = 0;
  double center = 0;
};

// For one thread at a time. An error means that the device failed. Give it no empty span of keys or
// values.
class Counter {
 public:
  virtual ~Counter() = default;

  // Counts the distinct keys, and returns them in ascending order. It may reorder `keys`.
  virtual absl::StatusOr<std::vector<KeyCount>> CountKeys(std::span<int64_t> keys) = 0;

  // Counts the texts in `rows`, which ascend. The result is unordered, and may repeat a text.
  virtual absl::StatusOr<std::vector<TextCount>> CountTexts(const Cells& cells,
                                                            std::span<const uint32_t> rows) = 0;

  // What BlockSummer gives for each block.
  virtual absl::StatusOr<std::vector<Sums>> SumBlocks(std::span<const ValueCount> values,
                                                      double center) = 0;
};

}  // namespace understory
