// Builds the Binning of a forest: it collects the thresholds and category sets that the splits use,
// and restates each split as a test of one bin. bins.h defines the terms.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "kernels/plan/bins.h"
#include "models/forest/forest.h"

namespace understory {

struct Binning {
  std::vector<Axis> axes;
  std::vector<int64_t> cuts;
  std::vector<Slot> slots;
  std::vector<int8_t> tables;
};

struct BinTest {
  uint32_t slot = 0;
  int8_t mask = 0;
  int8_t limit = 0;
  bool true_is_left = false;
};

// Add every split, call Build once, then ask for each split's test.
class Binner {
 public:
  // `input`, `column` and `reading` are as in Axis.
  void Add(const Tree& tree, const Node& split, uint32_t input, uint32_t column,
           const Reading& reading);
  absl::StatusOr<Binning> Build();
  BinTest TestOf(const Tree& tree, const Node& split) const;

 private:
  using Set = std::pair<std::vector<uint32_t>, bool>;  // Categories, and whether missing is in it.

  struct Draft {
    Axis axis;
    std::vector<int64_t> cuts;
    absl::flat_hash_map<Set, uint32_t> sets;
    bool sends_missing[2] = {};  // Whether any split sends missing values [right, left].
  };

  static uint64_t AxisKey(const Tree& tree, const Node& split);
  static void BuildNumeric(const Draft& draft, Binning& binning);
  static absl::Status BuildCategorical(const Draft& draft, Binning& binning);

  std::vector<Draft> drafts_;
  absl::flat_hash_map<uint64_t, uint32_t> draft_of_;
};

}  // namespace understory
