// The CPU's working memory: one tile of rows, with each row in one lane of every array.
#pragma once

#include <cstdint>
#include <vector>

#include "hwy/aligned_allocator.h"
#include "kernels/engine.h"
#include "kernels/plan/plan.h"

namespace understory::cpu {

// Enough rows to pay for a split's set-up, and few enough that the stack stays in the L1 cache.
inline constexpr int kTileRows = 64;

// Lanes past `rows` hold leftovers, which are computed with and never read out.
struct Tile {
  // Grows the arrays to suit the work. They never shrink, so requests allocate nothing.
  void Reserve(const Plan& plan, Task task);

  int rows = 0;
  hwy::AlignedVector<double> registers;  // [step][kTileRows]
  hwy::AlignedVector<int8_t> bins;       // [slot][kTileRows]
  hwy::AlignedVector<double> margins;    // [output][kTileRows]
  hwy::AlignedVector<float> partials;    // [partial][partial_pitch]
  int partial_pitch = kTileRows;
  hwy::AlignedVector<float> stack;
  Fault faults[kTileRows];
};

// The stages' kernels. Each runs on the best instruction set that the CPU has.

// Fills registers and faults, and the parts' counts and flags.
void RunSteps(const Plan& plan, const StepList& list, std::span<const Part> parts, Tile& tile);
// From registers to bins.
void Bin(const Plan& plan, Tile& tile);
// From bins to margins.
void Predict(const Plan& plan, Tile& tile);
// From bins to partials, with a row in each lane.
void ExplainTile(const Plan& plan, Tile& tile);
// The same for very few rows, with a quadrature point in each lane.
void ExplainEachRow(const Plan& plan, Tile& tile);
// From partials to the rows' contributions, which start as zeros.
void GatherCredits(const Plan& plan, const Tile& tile, bool sparse, float* const* contributions);

}  // namespace understory::cpu
