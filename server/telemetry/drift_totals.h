// Totals of the inputs and answers of one version of a model, which can be added across servers.
// Counts are estimates, since under load they come from a sample of the rows.
#pragma once

#include <string>
#include <vector>

#include "server/telemetry/histogram_totals.h"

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
    std::vector<Bin> bins;  // In ColumnBins' order. Empty without a training distribution.
  };

  struct Output {
    std::string name;
    HistogramTotals predictions;
  };

  struct Contribution {
    std::string name;
    // Each explained row adds the contribution's magnitude, averaged over the outputs.
    double sum = 0;
  };

  double rows = 0;
  double explained_rows = 0;
  std::vector<Column> columns;
  std::vector<Output> outputs;
  std::vector<Contribution> contributions;
};

}  // namespace understory
