#include "models/bundle/output_stage.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "absl/container/inlined_vector.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/preprocessing/fitted.h"

namespace understory {
namespace {

using Calibrator = v1::OutputStage::Calibrator;

absl::Status CheckCalibrator(const Calibrator& calibrator) {
  if (calibrator.has_sigmoid()) {
    return std::isfinite(calibrator.sigmoid().a()) && std::isfinite(calibrator.sigmoid().b())
               ? absl::OkStatus()
               : Invalid("sigmoid needs a finite a and b");
  }
  const Calibrator::Isotonic& curve = calibrator.isotonic();
  if (curve.x().empty() || curve.x_size() != curve.y_size()) {
    return Invalid("it needs a sigmoid, or an isotonic with as many x as y");
  }
  for (int i = 0; i < curve.x_size(); ++i) {
    if (!std::isfinite(curve.x(i)) || (i > 0 && curve.x(i) <= curve.x(i - 1)) ||
        !(curve.y(i) >= 0 && curve.y(i) <= 1)) {
      return Invalid("point ", i + 1, " needs an x above the last, and a y from 0 to 1");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckCalibration(const v1::OutputStage& settings, const Model& model) {
  if (settings.calibrators().empty()) return absl::OkStatus();
  if (model.facts.classes.empty()) return Invalid("calibrators are for classifiers");
  if (settings.calibrators_size() != model.forest.outputs()) {
    return Invalid("it has ", settings.calibrators_size(), " calibrators, and needs ",
                   model.forest.outputs(), ": one for each output");
  }
  if (settings.calibrator_input() == v1::OutputStage::INPUT_UNSPECIFIED ||
      !v1::OutputStage::Input_IsValid(settings.calibrator_input())) {
    return Invalid("calibrator_input must say what they take, such as the margin");
  }
  if ((settings.calibrator_input() == v1::OutputStage::INPUT_LOG_ODDS) !=
      (settings.log_odds_clip() > 0 && settings.log_odds_clip() < 0.5)) {
    return Invalid("log-odds, and they alone, need a log_odds_clip between 0 and 0.5");
  }
  for (int i = 0; i < settings.calibrators_size(); ++i) {
    RETURN_IF_ERROR(At(CheckCalibrator(settings.calibrators(i)), "calibrator ", i + 1));
  }
  return absl::OkStatus();
}

double InputOf(const v1::OutputStage& settings, double margin, double prediction) {
  if (settings.calibrator_input() == v1::OutputStage::INPUT_MARGIN) return margin;
  if (settings.calibrator_input() == v1::OutputStage::INPUT_PREDICTION) return prediction;
  // A forest's unanimous vote is exactly 0 or 1 in its library, but our sum of shares is rounded.
  constexpr double kRounding = 1e-12;
  if (margin == prediction && std::abs(prediction - std::round(prediction)) < kRounding) {
    prediction = std::round(prediction);
  }
  const double p = std::clamp(prediction, settings.log_odds_clip(), 1 - settings.log_odds_clip());
  return std::log(p / (1 - p));
}

double Calibrate(const Calibrator& calibrator, double x) {
  if (calibrator.has_sigmoid()) {
    return 1 / (1 + std::exp(calibrator.sigmoid().a() * x + calibrator.sigmoid().b()));
  }
  if (std::isnan(x)) return x;
  const Calibrator::Isotonic& curve = calibrator.isotonic();
  const int above = std::ranges::upper_bound(curve.x(), x) - curve.x().begin();
  if (above == 0 || above == curve.x_size()) return curve.y(std::max(above - 1, 0));
  return std::lerp(curve.y(above - 1), curve.y(above),
                   (x - curve.x(above - 1)) / (curve.x(above) - curve.x(above - 1)));
}

}  // namespace

absl::StatusOr<OutputStage> OutputStage::Create(const v1::OutputStage& settings,
                                                const Model& model) {
  OutputStage stage;
  stage.settings_ = settings;
  stage.threshold_ = settings.has_threshold()         ? settings.threshold()
                     : settings.calibrators().empty() ? model.facts.threshold
                                                      : 0.5;
  RETURN_IF_ERROR(CheckCalibration(settings, model));
  if ((settings.has_threshold() || settings.has_points()) && model.facts.classes.size() != 2) {
    return Invalid("a threshold and points are for classifiers with two classes");
  }
  if (!std::isfinite(stage.threshold_)) return Invalid("the threshold must be finite");
  if (!settings.target_steps().empty()) {
    if (!model.facts.classes.empty()) return Invalid("target_steps are for regressions");
    RETURN_IF_ERROR(stage.SetTarget());
  }
  if (!settings.has_points()) return stage;
  if (settings.calibrators().empty() && !GivesProbabilities(model)) {
    return Invalid("points need a probability, and this model predicts a raw score; calibrate it");
  }
  RETURN_IF_ERROR(stage.SetPoints(model));
  return stage;
}

absl::Status OutputStage::SetTarget() {
  v1::Preprocessing state;
  state.add_columns()->set_name("prediction");
  v1::Preprocessing::Feature& feature = *state.add_features();
  feature.set_name("target_steps");
  feature.set_column("prediction");
  *feature.mutable_steps() = settings_.target_steps();
  ASSIGN_OR_RETURN(Program program, CompileFitted(state));
  target_steps_ = program.SelectAll();
  target_ = std::move(program);
  return absl::OkStatus();
}

absl::Status OutputStage::SetPoints(const Model& model) {
  const v1::OutputStage::Points& points = settings_.points();
  const Link& link = model.forest.link();
  const std::vector<std::string>& classes = model.facts.classes;
  if (!points.good().empty() && points.good() != classes[0]) {
    if (points.good() != classes[1]) {
      return Invalid("the good class of points is ", Quote(points.good()), ", but the classes are ",
                     Quote(classes[0]), " and ", Quote(classes[1]));
    }
    good_sign_ = 1;
  }
  if (points.points_to_double() == 0 || !std::isfinite(PointsAt(0))) {
    return Invalid("points need a base_score, base_odds above 0 and points_to_double other than 0");
  }
  if (link.kind == Link::Kind::kSigmoid) {
    point_scale_ = {PointsAt(0),
                    good_sign_ * link.scale * points.points_to_double() / std::numbers::ln2};
  }
  return absl::OkStatus();
}

// `log_odds` are those of the second class.
double OutputStage::PointsAt(double log_odds) const {
  const v1::OutputStage::Points& points = settings_.points();
  return points.base_score() + points.points_to_double() *
                                   (good_sign_ * log_odds - std::log(points.base_odds())) /
                                   std::numbers::ln2;
}

void OutputStage::Apply(std::span<const double> margins, std::span<double> predictions) const {
  if (target_) {
    absl::InlinedVector<double, 16> registers(target_steps_.steps.size());
    for (double& prediction : predictions) {
      registers[0] = prediction;
      for (size_t i = 1; i < registers.size(); ++i) {
        registers[i] = Evaluate(target_steps_.steps[i], target_steps_.operands.data(),
                                target_->lookups(), registers.data(), 1);
      }
      prediction = registers[target_steps_.results[0]];
    }
  }
  if (settings_.calibrators().empty()) return;
  for (size_t i = 0; i < predictions.size(); ++i) {
    predictions[i] =
        Calibrate(settings_.calibrators(i), InputOf(settings_, margins[i], predictions[i]));
  }
  if (predictions.size() == 1) return;
  const double sum = std::accumulate(predictions.begin(), predictions.end(), 0.0);
  for (double& share : predictions) share = sum == 0 ? 1.0 / predictions.size() : share / sum;
}

uint32_t OutputStage::ClassOf(std::span<const double> predictions) const {
  if (settings_.has_threshold()) return predictions.back() >= threshold_ ? 1 : 0;
  if (predictions.size() == 1) return predictions[0] > threshold_ ? 1 : 0;
  // A forest's votes often tie, and the order of our sums must not decide between them.
  constexpr double kRounding = 1e-12;
  const double least = std::ranges::max(predictions) - kRounding;
  return std::ranges::find_if_not(predictions, [&](double each) { return each < least; }) -
         predictions.begin();
}

double OutputStage::ScoreOf(std::span<const double> margins,
                            std::span<const double> predictions) const {
  if (point_scale_ && margins.size() == 1 && !changes_predictions()) {
    return point_scale_->offset + point_scale_->slope * margins[0];
  }
  // Isotonic calibration can give a probability of 0 or 1, whose odds have no score.
  constexpr double kLeast = 1e-9;
  const double probability = std::clamp(predictions.back(), kLeast, 1 - kLeast);
  return PointsAt(std::log(probability / (1 - probability)));
}

}  // namespace understory
