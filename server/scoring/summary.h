// Weighted sums over any number of explained rows.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "server/scoring/by_group.h"

namespace understory {

// The weighted sums of some values, and of their magnitudes.
struct WeightedSums {
  template <typename Values>
  void Add(const Values& values, double weight) {
    plain.resize(values.size());
    absolute.resize(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      plain[i] += weight * values[i];
      absolute[i] += weight * std::abs(values[i]);
    }
  }

  std::vector<double> plain;
  std::vector<double> absolute;
};

// Each sum, divided by `weight`, is a mean over the rows that were not rejected.
struct Summary {
  // All rows must have been explained with the same settings.
  void Add(const ScoredRows& scored, int64_t row, bool keeps_points);

  int64_t rows = 0;
  int64_t rejected = 0;
  double weight = 0;
  WeightedSums baselines;
  WeightedSums contributions;  // [output][contributor]
  QualityTally quality;
};

struct Summaries : ByGroup<Summary, 1> {
  using ByGroup::ByGroup;

  absl::Status Add(const ScoredRows& scored);

  // Of all the rows.
  WeightedSums pairs;  // [cell of the PairPlan]
  decltype(Results::counts) counts;
};

}  // namespace understory
