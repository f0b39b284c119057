// A layout of the trees for predicting many rows at once on the CPU, without branches.
//
// For each tree a row keeps one byte, the number of the first leaf below the node it has reached,
// at first 0. A *sweep* visits every split in preorder, and moves each row that is at `from` and
// passes the test to `to`. A row that fails the test needs no move, since a split and its false
// child have the same first leaf, so after the last split each byte is the row's leaf.
//
//         A           split  from  to   A row that passes A and B, and fails C:
//   false/ \true        A     0    2    is at 0 and passes, so it moves to 2;
//      B     C          B     0    1    is not at 0, so it stays;
//     / \   / \         C     2    3    is at 2 but fails, so it ends in leaf 2.
//    0   1 2   3
//
// The byte limits a tree to 256 leaves, and the cost follows the splits and not the depth. So
// predict.cc walks larger trees, and very small batches, from root to leaf instead.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/plan/trees.h"

namespace understory::cpu {

// Each step depends on the one before it in its tree, so this many trees are interleaved.
inline constexpr int kSweptTrees = 4;

// One split. All but `slot` hold one byte four times over, since broadcasting a word takes only a
// load, and a byte takes a shuffle too. A step of all zeros moves no row, and pads shorter trees.
struct SweepStep {
  uint32_t slot = 0;
  uint32_t mask = 0;
  uint32_t limit = 0;
  uint32_t from = 0;  // The first leaf below the split.
  uint32_t to = 0;    // The first leaf below its true child.
};

// Up to kSweptTrees consecutive trees. Round i holds the step for split i of each of them.
struct Sweep {
  uint32_t first_tree = 0;
  uint32_t trees = 0;
  uint32_t first_step = 0;  // [round][kSweptTrees]
  uint32_t rounds = 0;
};

struct Sweeps {
  static Sweeps Of(std::span<const FlatTree> trees, std::span<const Split> splits);

  std::vector<Sweep> sweeps;
  std::vector<SweepStep> steps;
};

}  // namespace understory::cpu
