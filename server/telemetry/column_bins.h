// Divides a column's values into the few bins over which drift from training is measured.
//
// Numbers are cut at their training deciles. The ten commonest categories have a bin each, and the
// rest share "other". The last bin is "missing".
//
// Anyone who reads the metrics sees the bins' names, so they show only values that many training
// rows had. A rarer category goes in "other", and a rarer decile is named by its rank, as "<=p30".
#pragma once

#include <cmath>
#include <vector>

#include "models/batch/schema.h"
#include "models/preprocessing/step.h"
#include "server/telemetry/drift_totals.h"
#include "understory/v1/preprocessing.pb.h"

namespace understory {

// Whether a value that this share of the training rows had says nothing of any one of them.
inline bool IsCommon(double share, const v1::Distribution& training) {
  constexpr double kFewestRows = 20;
  return std::round(share * training.rows()) >= kFewestRows;
}

class ColumnBins {
 public:
  ColumnBins() = default;
  // Names the bins and their shares in `bins`, or leaves it empty if the distribution does not
  // describe the column.
  ColumnBins(const Column& column, const v1::Distribution& distribution,
             std::vector<DriftTotals::Bin>& bins);

  size_t BinOf(const CellValue& cell) const;

 private:
  void CutNumbers(const Column& column, const v1::Distribution& distribution,
                  std::vector<DriftTotals::Bin>& bins);
  void ChooseCategories(const Vocabulary& vocabulary, const v1::Distribution& distribution,
                        std::vector<DriftTotals::Bin>& bins);

  bool are_codes_ = false;
  std::vector<double> keys_;  // Rising: each bin's largest number, or its category's code.
};

}  // namespace understory
