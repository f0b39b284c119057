// Reads the features that a CatBoost model's trees test: numbers, hashed categories, and statistics
// (CTRs) of combinations of those.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "models/forest/forest.h"
#include "models/formats/json.h"
#include "models/preprocessing/program.h"

namespace understory {

class CatboostFeatures {
 public:
  // As in CatBoost's own SHAP, a statistic is credited to its categorical columns and not to the
  // conditions on other columns that it includes; statistics of the same columns are one player.
  static absl::StatusOr<CatboostFeatures> Read(const Json& document);

  // Returns the node for a "split" object, and adds any category set to `tree`. Rows for which the
  // split is true go left if the node tests a set, and right otherwise.
  Node ReadSplit(const Field& split, Tree& tree) const;

  Program& program() { return program_; }

 private:
  struct NumericColumn {
    uint32_t column = 0;
    bool missing_is_high = false;
  };

  explicit CatboostFeatures(Schema schema) : program_(Program::Direct(std::move(schema))) {}
  const NumericColumn& Numeric(const Field& index) const;
  uint32_t Categorical(const Field& index) const;
  std::vector<Operand> ReadOperands(const Field& elements) const;
  void ReadStatistics(const Field& root);

  Program program_;
  std::vector<NumericColumn> numeric_;
  std::vector<uint32_t> categorical_;
  // split_index counts all float borders, then all one-hot values, then the statistics' borders.
  int64_t first_statistic_split_ = 0;
  std::vector<std::pair<uint32_t, double>> statistic_splits_;  // Feature and border.
};

}  // namespace understory
