// Divides a column's values into the few bins over which drift from training is measured.
//
// Numbers are cut at their training deciles. The ten commonest categories have a bin each, and the
// rest share "other". Bins are in the order of their numbers, or of their categories' codes, and
// the last is "missing".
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

// Whether so many training rows had a value that showing it reveals nothing about any one of them.
// `share` is the share of the rows that had it.
inline bool IsCommon(double share, const v1::Distribution& training) {
  constexpr double kFewestRows = 20;
  return std::round(share * training.rows()) >= kFewestRows;
}

class ColumnBins {
 public:
  ColumnBins() = default;
  // Fills the empty `bins` with each bin's name and training share. It stays empty if the
  // distribution does not describe the column, and BinOf must then not be called.
  ColumnBins(const Column& column, const v1::Distribution& distribution,
             std::vector<DriftTotals::Bin>& bins);

  // Returns an index into those bins.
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
