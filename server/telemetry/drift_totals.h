// Totals of the inputs and answers of one version of a model, which can be added across servers.
// Counts are estimates, since under load they come from a sample of the rows.
#pragma once

#include <string>
#include <vector>

namespace understory {

struct DriftTotals {
  struct Bin {
    std::string name;
    double training_share = 0;
    double rows = 0;
  };

  struct Column {
    std::string name;
    double missing = 0;
    double unseen = 0;
    std::vector<Bin> bins;  // Empty if its training distribution is unknown.
  };

  struct Output {
    std::string name;
    std::vector<double> edges;   // Rising. A bucket holds the predictions up to its edge.
    std::vector<double> counts;  // One for each edge, and a last one for the rest.
    double sum = 0;
  };

  struct Contribution {
    std::string name;
    double sum = 0;  // Over explained rows, of its mean magnitude over the outputs.
  };

  double rows = 0;
  double explained_rows = 0;
  std::vector<Column> columns;
  std::vector<Output> outputs;
  std::vector<Contribution> contributions;
};

}  // namespace understory
