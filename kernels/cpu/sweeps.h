// A layout of the trees for predicting hundreds of rows at once on the CPU, without branches.
//
// A *set* of rows is one vector, with a bit for each row. A *sweep* first makes the set that passes
// each distinct test in some trees, and then takes one *step* for each split.
//
// Leaves are numbered from the false side to the true. Call P(n) the set of rows whose leaf is n or
// later. A split that covers leaves `low` to `high - 1`, with `middle` the first on its true side,
// has
//
//   P(middle) = P(high) | (P(low) & passing)
//
//         A           P(0) is all rows, and P(4) none.
//   false/ \true      A:  P(2) = P(4) | (P(0) & A)
//      B     C        B:  P(1) = P(2) | (P(0) & B)
//     / \   / \       C:  P(3) = P(4) | (P(2) & C)
//    0   1 2   3
//
// Bit k of a row's leaf is then the parity of its P(n), over the multiples n of 2^k.
//
// A sweep's cost follows the splits and hardly the rows. So of a large tree it takes only the
// splits that most rows reach, and each row walks on from the *exit* that it comes to. A few rows
// walk all the way, and symmetric trees need no steps.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/plan/plan.h"

namespace understory::cpu {

// The most trees in a SweepGroup.
inline constexpr int kGroupTrees = 4;

struct SweepTest {
  uint32_t slot = 0;
  int8_t mask = 0;
  int8_t limit = 0;
};

// The indices of a step's sets, times 8, which lets an instruction scale them to any vector's size.
struct SweepStep {
  uint16_t passing = 0;
  uint16_t low = 0;
  uint16_t high = 0;
  uint16_t middle = 0;
};

// Consecutive trees with the same outputs. Their steps go level by level, so that few of them wait
// for the one before.
struct SweepGroup {
  uint32_t trees = 0;
  uint32_t steps = 0;       // One for each split of the trees that are not symmetric.
  int64_t first_exit = -1;  // [steps + 1], if it is the top of one large tree.
};

// Consecutive trees that share their tests. Every tree is in one sweep.
struct Sweep {
  uint32_t first_tree = 0;
  uint32_t trees = 0;
  uint32_t first_test = 0;
  uint32_t tests = 0;
  uint32_t first_group = 0;
  uint32_t first_step = 0;
  int fewest_rows = 0;  // With fewer rows than this, walking the trees is quicker.
};

// The working memory holds the set of all rows, the empty set, and then those of a group's trees
// that are not symmetric. The sets of a sweep's tests are numbered apart, and follow them all.
struct Sweeps {
  static constexpr uint32_t kAllRows = 0;
  static constexpr uint32_t kNoRows = 1;
  static constexpr uint32_t kFirstOfTrees = 2;

  static Sweeps Of(const Plan& plan);
  // How many sets a tree takes: one for each step, and empty ones to pad them to eights.
  static uint32_t SetsFor(uint32_t steps) { return steps + 8; }

  std::vector<Sweep> sweeps;
  std::vector<SweepTest> tests;
  std::vector<SweepGroup> groups;
  std::vector<SweepStep> steps;
  std::vector<int32_t> exits;  // Nodes, as in Split::if_true.
  uint32_t most_sets = 0;      // In any group.
  uint32_t most_tests = 0;
};

}  // namespace understory::cpu
