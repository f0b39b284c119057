// Adds up how a model does on rows: its mean answers and, where they have labels, its errors.
#pragma once

#include <cstdint>
#include <vector>

#include "server/scoring/scored_rows.h"
#include "understory/v1/quality.pb.h"

namespace understory {

// A row's weight, which is 1 unless the batch says otherwise. `row` counts within the run.
double WeightIn(const ScoredRows& scored, int64_t row);

class QualityTally {
 public:
  // AUC and calibration keep this much for each output of each labelled row. It allows for a
  // vector's growth, and for the pooling of outputs.
  static constexpr int64_t kPointBytes = 64;

  // Without `keeps_points`, those two figures are given up for good.
  void Add(const ScoredRows& scored, int64_t row, double weight, bool keeps_points);

  // Some weight must have been added.
  v1::Quality Finish(const CompiledModel& model) &&;

 private:
  struct Point {
    double prediction = 0;
    double weight = 0;
    double target = 0;
  };

  static std::optional<double> AreaUnderCurve(const std::vector<Point>& rising);
  static void Calibrate(const std::vector<Point>& rising, v1::Quality& quality);
  void AddErrors(const ScoredRows& scored, int64_t row, double weight);

  double weight_ = 0;
  std::vector<double> predictions_;  // [output]
  std::vector<double> decisions_;    // [class]
  double score_ = 0;

  bool labelled_ = false;
  double squared_error_ = 0;
  double log_loss_ = 0;
  double correct_ = 0;
  bool has_all_points_ = true;
  std::vector<std::vector<Point>> points_;  // [output]
};

}  // namespace understory
