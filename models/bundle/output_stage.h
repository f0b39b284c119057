// The output stage runs after a model's link function. It calibrates probabilities or inverts a
// transform of the target, chooses the predicted class, and computes a scorecard's points.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "models/model.h"
#include "understory/v1/bundle.pb.h"

namespace understory {

// Immutable, so safe to share between threads.
class OutputStage {
 public:
  // points = offset + slope * margin, before any calibration.
  struct PointScale {
    double offset = 0;
    double slope = 0;
  };

  static absl::StatusOr<OutputStage> Create(const v1::OutputStage& settings, const Model& model);

  bool changes_predictions() const { return !settings_.calibrators().empty() || target_; }
  bool has_points() const { return settings_.has_points(); }
  double threshold() const { return threshold_; }
  // Unset unless there are points and the margin is log-odds.
  const std::optional<PointScale>& point_scale() const { return point_scale_; }

  // Replaces one row's values after the link by its final predictions.
  void Apply(std::span<const double> margins, std::span<double> predictions) const;

  // These return a row's predicted class and its points. `predictions` are the result of Apply.
  uint32_t ClassOf(std::span<const double> predictions) const;
  double ScoreOf(std::span<const double> margins, std::span<const double> predictions) const;

 private:
  absl::Status SetTarget();
  absl::Status SetPoints(const Model& model);
  double PointsAt(double log_odds) const;

  v1::OutputStage settings_;
  double threshold_ = 0.5;
  double good_sign_ = -1;  // 1 if the good class is the second, and -1 if it is the first.
  std::optional<PointScale> point_scale_;
  std::optional<Program> target_;
  StepList target_steps_;
};

}  // namespace understory
