// Says how a row's partials (see Slice) add up to the contributions in its answer. The kernels work
// by player, but an answer is by *contributor*, which is normally one of the caller's columns.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "kernels/plan/trees.h"

namespace understory {

struct Plan;

// A sparse matrix from a row's partials to the cells of its answer. Cells with no sum are zero.
struct CellSums {
  // Takes (cell, term) pairs in any order.
  static CellSums Of(std::vector<std::pair<uint32_t, CellTerm>> terms);

  std::vector<CellSum> cell_sums;  // In ascending order of cell.
  std::vector<CellTerm> terms;
};

// Lays a row's contributions out as [output][place], where each of the `width` places holds one
// contributor. It is immutable once compiled, and keeps no reference to the plan.
struct ContributionLayout {
  struct Options {
    bool by_player = false;  // Reports each player, instead of the program's contributors.
    bool sparse = false;     // Only the contributors that some tree uses have a place.
  };

  static ContributionLayout Compile(const Plan& plan, Options options);

  // Returns the places among which a player's contribution is divided equally.
  std::vector<uint32_t> PlacesOf(const Plan& plan, uint32_t player) const;
  uint32_t ContributorAt(uint32_t place) const { return options.sparse ? kept[place] : place; }

  Options options;
  int64_t width = 0;
  std::vector<uint32_t> kept;  // If sparse, the contributor in each place, in ascending order.
  CellSums sums;
};

}  // namespace understory
