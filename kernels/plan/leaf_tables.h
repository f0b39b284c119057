// Interventional SHAP from precomputed tables, on the CPU or GPU. Background::Prepare fills them.
//
// A row matters to a leaf only through its *misses*: a mask with one bit for each player on the
// leaf's path, set if the row fails any of that player's tests. For each of the 2^d masks of d
// players, the leaf's table holds their d contributions against the whole background, for a leaf
// value of 1. Explaining a row then takes one look-up for each leaf, however large the background.
#pragma once

#include <cstdint>

#include "kernels/plan/trees.h"

namespace understory {

// A tree with more players on a path, or more depth, gets no tables and is left to a
// BackgroundWalk.
inline constexpr int kMostTablePlayers = 12;
inline constexpr int kMostTableDepth = 32;

// The tables end in this many spare floats, so a whole vector can be loaded from any entry.
inline constexpr int kTablePadding = 8;
// A background's bins end in this many spare bytes, so that a BackgroundWalk can test as many rows
// from any position.
inline constexpr int kBinsPadding = 128;

struct TableSplit {
  uint32_t table[2] = {};  // By test outcome: where a leaf child's [misses][position] starts.
  uint8_t position = 0;    // Its player's index on the path, which is its bit in the misses.
  uint8_t players = 0;     // How many players the path has so far, this one included.
};

// Pointers to a Background's arrays, in host or GPU memory. The view owns nothing.
struct BackgroundView {
  int64_t rows = 0;
  const int8_t* bins = nullptr;     // [slot][row]
  const double* weights = nullptr;  // They add up to 1.
  const double* margins = nullptr;  // [output][row]
  const double* beta = nullptr;     // [p + 2][q + 2]: the integral of t^p (1 - t)^q, or 0.
  int64_t beta_pitch = 0;
  const uint8_t* has_tables = nullptr;       // [tree]
  const TableSplit* table_splits = nullptr;  // Indexed as Plan::splits is.
  const float* tables = nullptr;
};

// One leaf, and each row's misses on the path to it. The pointers last only for the visit.
struct LeafVisit {
  uint32_t leaf;
  uint32_t table;
  int players;
  const uint32_t* accumulators;  // [position]
  const uint16_t* misses;        // [row]
};

// Calls visit(LeafVisit) for each of a tree's leaves. Row r's bin in slot i is bins[i * pitch + r].
template <int kRows, typename Visit>
UNDERSTORY_HOST_DEVICE void ForEachLeaf(const Split* splits, const TableSplit* table_splits,
                                        uint32_t count, const int8_t* bins, int64_t pitch, int rows,
                                        const Visit& visit) {
  uint16_t misses[2 * (kMostTableDepth + 1)][kRows];  // Indexed by Split::cell.
  uint32_t accumulators[kMostTablePlayers];
  for (int row = 0; row < rows; ++row) misses[0][row] = 0;
  for (uint32_t i = 0; i < count; ++i) {
    const Split split = splits[i];
    const TableSplit own = table_splits[i];
    accumulators[own.position] = split.accumulator;
    const bool true_is_light = split.way_if_true == kGoesLight;
    const uint16_t* __restrict above = misses[split.cell];
    uint16_t* __restrict if_true = misses[2 * split.depth() + (true_is_light ? 2 : 3)];
    uint16_t* __restrict if_false = misses[2 * split.depth() + (true_is_light ? 3 : 2)];
    const int8_t* __restrict bin = bins + split.slot * pitch;
    const auto bit = static_cast<uint16_t>(1 << own.position);
    for (int row = 0; row < rows; ++row) {
      const uint16_t passed = split.Test(bin[row]) ? bit : 0;
      if_false[row] = above[row] | passed;
      if_true[row] = above[row] | (passed ^ bit);
    }
    if (split.if_false < 0) {
      visit(LeafVisit{static_cast<uint32_t>(~split.if_false), own.table[0], own.players,
                      accumulators, if_false});
    }
    if (split.if_true < 0) {
      visit(LeafVisit{static_cast<uint32_t>(~split.if_true), own.table[1], own.players,
                      accumulators, if_true});
    }
  }
}

}  // namespace understory
