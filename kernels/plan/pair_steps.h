// The parts of a PairPlan that the kernels read, as plain structs that can be copied to a GPU.
// docs/concepts/algorithm.md has the formulas.
#pragma once

#include <cstdint>

#include "kernels/plan/trees.h"

namespace understory {

// Pairs a split's player with one other player that is tested above the split.
struct PairStep {
  uint32_t accumulator = 0;  // The pair's accumulator within the slice.
  uint32_t gain = 0;         // Its gains at the first kPassPoints points. Any others follow.
  uint8_t level = 0;         // The level of the other player's nearest split above.
  int8_t way = 0;            // The way from that split to this one.
};

// For one pass of quadrature points.
struct PairFactors {
  Points index;  // The interaction index's weight: 1/2 for Shapley, and 1 - t for Taylor.
  Points loss;   // The gain of a player whose edges the row does not follow: -1 / (1 - t).
};

struct PairView {
  const Slice* slices = nullptr;
  int64_t slice_count = 0;
  const uint32_t* first_step = nullptr;  // [split], with one more entry for the end.
  const PairStep* steps = nullptr;
  const Points* gains = nullptr;
  const PairFactors* factors = nullptr;  // Indexed as the plan's weights are.
  bool taylor = false;
};

}  // namespace understory
