// The precomputed arrays for pairwise interaction values. Only players that share a path interact,
// so the kernels return a short list of matrix cells, and the full matrix is built on request.
#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/plan/checkpoint.h"
#include "kernels/plan/contribution_layout.h"
#include "kernels/plan/pair_steps.h"

namespace understory {

// Immutable once compiled.
struct PairPlan {
  // An entry above the diagonal, by its places in the layout.
  struct Cell {
    auto operator<=>(const Cell&) const = default;

    uint32_t output = 0;
    uint32_t first = 0;
    uint32_t second = 0;
  };

  // `outputs` must be in ascending order. `taylor` picks the Shapley-Taylor index.
  static PairPlan Compile(const Plan& plan, const ContributionLayout& layout,
                          std::span<const uint32_t> outputs, bool taylor,
                          Checkpoint checkpoint = NeverStop);

  // `place` gives the address at which the kernels will find an array.
  template <typename Place>
  PairView View(const Place& place) const {
    return {place(slices), std::ssize(slices), place(first_step),
            place(steps),  place(gains),       place(factors),
            taylor};
  }
  int64_t Bytes() const;

  // Fills one output's zeroed [place][place] matrix. `values` has a row's value for every cell, and
  // `contributions` has that row's contributions to the output.
  void FillMatrix(uint32_t output, std::span<const float> values,
                  std::span<const float> contributions, float* matrix) const;

  // Returns up to `count` of an output's nonzero cells, largest magnitude first, ties by index.
  template <typename T>
  std::vector<uint32_t> Strongest(uint32_t output, std::span<const T> values, size_t count) const;

  bool taylor = false;
  std::vector<Slice> slices;  // They have an accumulator for each pair, after the plan's partials.
  int64_t partials = 0;
  std::vector<uint32_t> first_step;
  std::vector<PairStep> steps;
  std::vector<Points> gains;
  std::vector<PairFactors> factors;
  std::vector<Cell> cells;  // In ascending order.
  CellSums sums;
};

}  // namespace understory
