// Weighted sums over any number of explained rows, in constant memory.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/scoring/scored_rows.h"

namespace understory {

// Each sum, divided by `weight`, is a mean over the rows that were not rejected.
struct Summary {
  // The sums of some values, and of their magnitudes.
  struct Sums {
    void Add(std::span<const float> values, double weight);
    void Add(const Sums& other);

    std::vector<double> plain;
    std::vector<double> absolute;
  };

  static Summary Of(const ScoredRows& scored);
  // Both must have been explained with the same settings.
  void Add(const Summary& other);

  int64_t rows = 0;
  int64_t rejected = 0;
  double weight = 0;
  std::vector<double> baselines;
  Sums contributions;  // [output][contributor]
  Sums pairs;          // [cell of the PairPlan]
  decltype(Results::counts) counts;
  bool labelled = false;  // Whether the rows had targets, and so the three sums below are known.
  double squared_error = 0;
  double log_loss = 0;
  double correct = 0;
};

}  // namespace understory
