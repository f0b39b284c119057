// Lays each tree out for the GPU's SHAP kernel as a *tour*: the list of moves that a depth-first
// walk makes. Since the moves are known beforehand, a thread keeps the current node's state in
// registers, and needs a stack only for the ancestors that still wait for a child.
//
// The thread carries the chance of reaching a node on the way down, and the node's expected value
// on the way up. The light child goes first. For a root R over two splits L and H with leaves
// below:
//
//   kDown R   keeps R's reach in cell 0 and H's in cell 1, and carries L's
//   kTip L    turns L's reach into its value, and goes *across*: it swaps that with cell 1
//   kTip H    turns H's reach into its value
//   kUp R     makes R's value from cell 0, cell 1 and what is carried
//
// A split's cells come right after all that its children need. So the low cells serve the many
// splits near the leaves, and can be in fast memory however deep the tree is.
#pragma once

#include <cstdint>
#include <vector>

namespace understory {
struct Plan;
}

namespace understory::cuda {

// Fields named as in Split mean the same. Most are 32 bits wide, so that they need no unpacking.
struct alignas(16) Move {
  enum Kind : uint32_t { kTip, kDown, kUp };  // kTip is both ways through a split of two leaves.

  uint32_t slot;
  uint32_t accumulator;
  uint32_t curve;
  float share;

  int32_t light_leaf;  // Negative if that child is a split.
  int32_t heavy_leaf;
  uint32_t cell;    // The first of the split's. It has a second if both children are splits.
  uint32_t across;  // The cell to swap with afterwards, or 0 for none.

  Kind kind;
  uint32_t level;
  uint32_t above_level;
  int8_t mask;
  int8_t limit;
  int8_t way_if_true;
  int8_t above_way;
};

// The most that any tour or slice needs.
struct TourSizes {
  uint32_t cells = 0;
  uint32_t levels = 1;       // Counting level 0.
  uint32_t rounds = 1;       // Tours of one tree, each for kPassPoints points.
  uint32_t tours = 1;        // In a slice.
  uint32_t shared_sums = 0;  // Among the slices with few enough accumulators for shared memory.
};

struct Tours {
  explicit Tours(const Plan& plan);

  std::vector<Move> moves;
  std::vector<uint32_t> starts;  // [tree], and then the end. A tree with answers has no moves.
  TourSizes sizes;
};

}  // namespace understory::cuda
