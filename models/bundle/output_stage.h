// The output stage turns margins into answers. It applies the link, calibrates probabilities or
// inverts a transform of the target, chooses the predicted class, and computes a scorecard's
// points.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "models/bundle/attributed.h"
#include "models/model.h"
#include "models/preprocessing/interval.h"
#include "understory/v1/bundle.pb.h"

namespace understory {

// Immutable, so safe to share between threads.
class OutputStage {
 public:
  // offset + slope * margin
  struct PointScale {
    double offset = 0;
    double slope = 0;
  };

  static absl::StatusOr<OutputStage> Create(const v1::OutputStage& settings, Link link, int outputs,
                                            const ModelFacts& facts);

  const Link& link() const { return link_; }
  int outputs() const { return outputs_; }
  bool calibrates() const {
    return !settings_.calibrators().empty() || settings_.has_inverse_temperature();
  }
  // Whether anything follows the link.
  bool changes_predictions() const { return calibrates() || target_; }
  // Whether Predict can carry an explanation through the link.
  bool can_rescale() const { return link_.kind <= Link::Kind::kSignedSquare; }
  // These are set if the prediction, or its logarithm, is a multiple of the margin.
  std::optional<double> linear_slope() const;
  std::optional<double> log_slope() const;
  double threshold() const { return threshold_; }
  bool has_points() const { return settings_.has_points(); }
  // Whether the score falls as the prediction rises.
  bool points_fall() const { return good_sign_ * settings_.points().points_to_double() < 0; }
  // Unset unless the score is linear in the margin.
  const std::optional<PointScale>& point_scale() const { return point_scale_; }

  // Replaces one row's margins by its final predictions.
  void Predict(Attributed& row) const;
  // Replaces bounds on the margins by bounds on the final predictions.
  void Predict(Intervals& row) const;

  // These take final predictions. The probability is the second class's.
  uint32_t ClassOf(std::span<const double> predictions) const;
  double ScoreOf(double probability) const;

 private:
  absl::Status SetTarget();
  absl::Status SetPoints(const std::vector<std::string>& classes);
  double PointsAt(double log_odds) const;
  double UndoTarget(double prediction) const;

  Link link_;
  int outputs_ = 0;
  v1::OutputStage settings_;
  double threshold_ = 0.5;
  double good_sign_ = -1;  // 1 if the good class is the second, and -1 if it is the first.
  std::optional<PointScale> point_scale_;
  std::optional<Program> target_;
  StepList target_steps_;
};

}  // namespace understory
