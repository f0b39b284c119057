// A histogram as plain data, which can be copied out from under a lock and published later.
#pragma once

#include <algorithm>
#include <vector>

namespace understory {

struct HistogramTotals {
  // Counts the value `weight` times.
  void Add(double value, double weight = 1) {
    counts[std::ranges::lower_bound(edges, value) - edges.begin()] += weight;
    sum += weight * value;
  }

  // In rising order. A bucket holds the values that are above the edge before it, up to its own.
  std::vector<double> edges;
  // One for each edge, and a last one for the values above every edge.
  std::vector<double> counts = std::vector<double>(edges.size() + 1);
  double sum = 0;
};

}  // namespace understory
