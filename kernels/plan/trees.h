// A forest as flat arrays of plain structs, which the CPU and GPU kernels both read. A Plan owns
// the arrays, and fields like `first_split` index them. docs/concepts/algorithm.md has the
// mathematics.
//
// A tree's splits are stored in preorder, the false side of each test first, and its leaves in the
// same order. Explanations instead call the child with less cover *light*, and the other *heavy*.
// A *player* is a set of features that are known or unknown together. A split's *level* is its
// depth plus 1, which leaves level 0 to mean "no split".
#pragma once

#include <cmath>
#include <cstdint>

#include "models/base/host_device.h"
#include "models/forest/reading.h"

namespace understory {

// Quadrature points are independent, so one pass over a tree handles this many of them.
inline constexpr int kPassPoints = 4;

// A row's *way* at a split is the child that the test sends it to, or 0 if the row has already left
// the path to the split at an earlier split of the same player.
inline constexpr int8_t kGoesLight = 1;
inline constexpr int8_t kGoesHeavy = -1;

struct alignas(16) Split {
  UNDERSTORY_HOST_DEVICE bool Test(int8_t bin) const { return (bin & mask) > limit; }
  UNDERSTORY_HOST_DEVICE int depth() const { return cell / 2; }
  UNDERSTORY_HOST_DEVICE int32_t light() const {
    return way_if_true == kGoesLight ? if_true : if_false;
  }
  UNDERSTORY_HOST_DEVICE int32_t heavy() const {
    return way_if_true == kGoesLight ? if_false : if_true;
  }

  // Returns the row's way here. `above` is its way at the split at `above_level`.
  UNDERSTORY_HOST_DEVICE int8_t Way(int8_t bin, int8_t above) const {
    return static_cast<int8_t>((above == above_way) * (2 * Test(bin) - 1) * way_if_true);
  }

  uint32_t slot;     // Which of the row's bins to test; see bins.h.
  int32_t if_false;  // A split's index within the tree, or ~leaf.
  int32_t if_true;
  int8_t mask;
  int8_t limit;

  float share;           // The light child's share of the cover: at most 1/2.
  uint32_t accumulator;  // Its player's accumulator within the slice.
  uint32_t curve;        // Its Curve for the first kPassPoints points. Any others follow.
  uint16_t cell;         // Its index on the stack: 2 * depth, plus 1 if it is a heavy child.
  // The level of the nearest ancestor with the same player, and the way from there to here. With no
  // such ancestor they are 0 and kGoesLight, and kernels give every row that way at level 0.
  uint8_t above_level;
  int8_t above_way : 2;
  int8_t way_if_true : 2;
};
static_assert(sizeof(Split) == 32);

struct alignas(16) Points {
  float at[kPassPoints];
};

// How likely the split's player is to be known, given the edges above, and that chance's slope.
struct Curve {
  Points tau;
  Points dtau;
};

struct FlatTree {
  UNDERSTORY_HOST_DEVICE uint32_t leaves() const { return splits + 1; }
  UNDERSTORY_HOST_DEVICE uint32_t FirstValue(uint32_t output) const {
    return first_value + (output - first_output) * leaves();
  }
  UNDERSTORY_HOST_DEVICE bool has_answers() const { return first_answer >= 0; }
  UNDERSTORY_HOST_DEVICE int64_t FirstAnswer(uint32_t output, uint32_t leaf = 0) const {
    return first_answer + (int64_t{output - first_output} * leaves() + leaf) * symmetric_levels;
  }

  uint32_t first_split = 0;
  uint32_t splits = 0;       // Zero only in a linear tree; see Plan::constants.
  uint32_t first_value = 0;  // [output][leaf], already multiplied by the tree's weight.
  uint32_t first_output = 0;
  uint32_t outputs = 0;
  uint32_t points = 0;            // How many quadrature points make its contributions exact.
  uint32_t first_weights = 0;     // The weights of the first kPassPoints of those points.
  int32_t first_linear = -1;      // [leaf], if its leaves are linear.
  uint32_t symmetric_levels = 0;  // Its depth if it is symmetric, or else 0; see symmetric.h.
  int64_t first_answer = -1;      // [output][leaf][level], if it has answers.
};

struct LinearTerm {
  double coefficient = 0;
  uint32_t input = 0;  // The preprocessing register that holds the feature.
};

struct FlatLinearLeaf {
  double constant = 0;
  uint32_t first_term = 0;
  uint32_t terms = 0;
};

// Consecutive trees whose contributions to one output are summed in float32, in one *accumulator*
// for each player that they test. A row's *partials* are all slices' accumulators, end to end.
struct Slice {
  uint32_t first_tree = 0;
  uint32_t trees = 0;
  uint32_t output = 0;
  uint32_t first_partial = 0;
  uint32_t accumulators = 0;
};

// One cell of a row's answer, which is the float64 sum of its CellTerms: weight times partial.
struct CellSum {
  uint32_t cell = 0;
  uint32_t first_term = 0;
  uint32_t terms = 0;
};

struct CellTerm {
  uint32_t partial = 0;
  float weight = 0;
};

// Pointers to a Plan's arrays, in host or GPU memory. The view owns nothing.
struct TreesView {
  const FlatTree* trees = nullptr;
  const Split* splits = nullptr;
  const double* values = nullptr;
  const float* shap_values = nullptr;
  const Curve* curves = nullptr;
  const Points* weights = nullptr;
  const float* answers = nullptr;
};

// Returns the index of the leaf that a row reaches. Its bin in slot i is at bins[i * pitch].
UNDERSTORY_HOST_DEVICE uint32_t FindLeaf(const FlatTree& tree, const Split* all_splits,
                                         const int8_t* bins, int64_t pitch) {
  const Split* splits = all_splits + tree.first_split;
  if (tree.symmetric_levels > 0) {
    uint32_t leaf = 0;
    for (uint32_t i = 0; i < tree.symmetric_levels; ++i) {
      leaf = 2 * leaf + splits[i].Test(bins[splits[i].slot * pitch]);
    }
    return leaf;
  }
  int32_t node = tree.splits == 0 ? ~0 : 0;
  while (node >= 0) {
    const Split& split = splits[node];
    node = split.Test(bins[split.slot * pitch]) ? split.if_true : split.if_false;
  }
  return ~node;
}

// The row's register i is at registers[i * pitch]. `plain` is the value if a feature is missing.
UNDERSTORY_HOST_DEVICE double LinearValue(const FlatLinearLeaf& leaf, const LinearTerm* all_terms,
                                          const Reading& reading, const double* registers,
                                          int64_t pitch, double plain) {
  double value = leaf.constant;
  for (uint32_t i = 0; i < leaf.terms; ++i) {
    const LinearTerm& term = all_terms[leaf.first_term + i];
    const double feature = ReadFeature(reading, registers[term.input * pitch]);
    if (std::isnan(feature)) return plain;
    value += term.coefficient * feature;
  }
  return value;
}

}  // namespace understory
