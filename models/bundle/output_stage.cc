#include "models/bundle/output_stage.h"

#include <algorithm>
#include <cmath>
#include <numbers>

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

absl::Status CheckCalibration(const v1::OutputStage& settings, int outputs) {
  if (settings.has_inverse_temperature()) {
    if (outputs < 2 || !settings.calibrators().empty() ||
        !std::isfinite(settings.inverse_temperature())) {
      return Invalid(
          "inverse_temperature is a finite number, for several outputs with no calibrators");
    }
  } else if (settings.calibrators_size() != outputs) {
    return Invalid("it has ", settings.calibrators_size(), " calibrators, and needs ", outputs,
                   ": one for each output");
  }
  if (settings.calibrator_input() == v1::OutputStage::INPUT_UNSPECIFIED ||
      !v1::OutputStage::Input_IsValid(settings.calibrator_input())) {
    return Invalid("calibrator_input must say what they take, such as the margin");
  }
  if ((settings.calibrator_input() >= v1::OutputStage::INPUT_LOG_ODDS) !=
      (settings.log_odds_clip() > 0 && settings.log_odds_clip() < 0.5)) {
    return Invalid("log-odds and logs, and they alone, need a log_odds_clip between 0 and 0.5");
  }
  for (int i = 0; i < settings.calibrators_size(); ++i) {
    RETURN_IF_ERROR(At(CheckCalibrator(settings.calibrators(i)), "calibrator ", i + 1));
  }
  return absl::OkStatus();
}

// The log or log-odds of a probability.
double LogInput(const v1::OutputStage& settings, Link link, double probability) {
  // A forest's unanimous vote is exactly 0 or 1 in its library, but our sum of shares is rounded.
  constexpr double kRounding = 1e-12;
  if (link.kind == Link::Kind::kIdentity &&
      std::abs(probability - std::round(probability)) < kRounding) {
    probability = std::round(probability);
  }
  const double p = std::clamp(probability, settings.log_odds_clip(), 1 - settings.log_odds_clip());
  return std::log(settings.calibrator_input() == v1::OutputStage::INPUT_LOG ? p : p / (1 - p));
}

void ApplyLinkTo(Link link, Attributed& row) {
  if (row.baselines.empty()) {
    const Attributed::Values margins = row.values;
    return ApplyLink(link, margins.size(), margins.data(), row.values.data());
  }
  const bool is_softmax = link.kind == Link::Kind::kSoftmax;
  if (is_softmax) link.kind = Link::Kind::kIdentity;
  row.Map([link](size_t, double margin) {
    double prediction = 0;
    ApplyLink(link, 1, &margin, &prediction);
    return prediction;
  });
  if (is_softmax) row.Softmax();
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

// `share` makes shares of the values. Each share rises with its own value and falls with the
// others.
void BoundShares(void (Attributed::*share)(), Intervals& row) {
  const Intervals values = row;
  for (size_t own = 0; own < row.size(); ++own) {
    row[own] = {};
    for (const bool high : {false, true}) {
      Attributed corner;
      for (size_t i = 0; i < values.size(); ++i) {
        corner.values.push_back((i == own) == high ? values[i].high : values[i].low);
      }
      (corner.*share)();
      row[own].Include(corner.values[own]);
    }
    if (row[own].missing) row[own] = {0, 1};
  }
}

// Every link but the softmax moves all predictions one way as any margin rises.
void BoundLink(Link link, Intervals& row) {
  const bool is_softmax = link.kind == Link::Kind::kSoftmax;
  if (is_softmax) link.kind = Link::Kind::kIdentity;
  Attributed low, high;
  for (const Interval& margin : row) {
    low.values.push_back(margin.low);
    high.values.push_back(margin.high);
  }
  ApplyLinkTo(link, low);
  ApplyLinkTo(link, high);
  for (size_t i = 0; i < row.size(); ++i) row[i] = Interval::Of({low.values[i], high.values[i]});
  if (is_softmax) BoundShares(&Attributed::Softmax, row);
}

Interval BoundCalibrated(const Calibrator& calibrator, Interval x) {
  Interval y = Interval::Of({Calibrate(calibrator, x.low), Calibrate(calibrator, x.high)});
  const auto& knots = calibrator.isotonic().x();
  for (int i = std::ranges::upper_bound(knots, x.low) - knots.begin();
       i < knots.size() && knots[i] < x.high; ++i) {
    y.Include(calibrator.isotonic().y(i));
  }
  return y;
}

}  // namespace

absl::StatusOr<OutputStage> OutputStage::Create(const v1::OutputStage& settings, Link link,
                                                int outputs, const ModelFacts& facts) {
  OutputStage stage;
  stage.link_ = link;
  stage.outputs_ = outputs;
  stage.settings_ = settings;
  stage.threshold_ = settings.has_threshold() ? settings.threshold()
                     : stage.calibrates()     ? 0.5
                                              : facts.threshold;
  if (stage.calibrates()) {
    if (facts.classes.empty()) return Invalid("calibrators are for classifiers");
    RETURN_IF_ERROR(CheckCalibration(settings, outputs));
  }
  if ((settings.has_threshold() || settings.has_points()) && facts.classes.size() != 2) {
    return Invalid("a threshold and points are for classifiers with two classes");
  }
  if (!std::isfinite(stage.threshold_)) return Invalid("the threshold must be finite");
  if (!settings.target_steps().empty()) {
    if (!facts.classes.empty()) return Invalid("target_steps are for regressions");
    RETURN_IF_ERROR(stage.SetTarget());
  }
  if (!settings.has_points()) return stage;
  if (!stage.calibrates() && !GivesProbabilities(facts, link)) {
    return Invalid("points need a probability, and this model predicts a raw score; calibrate it");
  }
  RETURN_IF_ERROR(stage.SetPoints(facts.classes));
  return stage;
}

std::optional<double> OutputStage::linear_slope() const {
  if (link_.kind != Link::Kind::kIdentity || changes_predictions()) return std::nullopt;
  return link_.scale;
}

std::optional<double> OutputStage::log_slope() const {
  const auto& steps = settings_.target_steps();
  const bool exponentiates = link_.kind == Link::Kind::kIdentity && steps.size() == 1 &&
                             steps[0].apply() == v1::Step::FUNCTION_EXP;
  if (exponentiates || (link_.kind == Link::Kind::kExp && !changes_predictions())) {
    return link_.scale;
  }
  return std::nullopt;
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

absl::Status OutputStage::SetPoints(const std::vector<std::string>& classes) {
  const v1::OutputStage::Points& points = settings_.points();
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
  if (link_.kind == Link::Kind::kSigmoid && outputs_ == 1 && !calibrates()) {
    point_scale_ = {PointsAt(0),
                    good_sign_ * link_.scale * points.points_to_double() / std::numbers::ln2};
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

double OutputStage::UndoTarget(double prediction) const {
  absl::InlinedVector<double, 16> registers(target_steps_.steps.size(), prediction);
  for (size_t i = 1; i < registers.size() && target_; ++i) {
    registers[i] = Evaluate(target_steps_.steps[i], target_steps_.operands.data(),
                            target_->lookups(), registers.data(), 1);
  }
  return registers[target_steps_.results[0]];
}

void OutputStage::Predict(Attributed& row) const {
  const v1::OutputStage::Input input = settings_.calibrator_input();
  if (!calibrates() || input != v1::OutputStage::INPUT_MARGIN) ApplyLinkTo(link_, row);
  if (target_) row.Map([&](size_t, double x) { return UndoTarget(x); });
  if (!calibrates()) return;
  row.Map([&](size_t output, double x) {
    if (input >= v1::OutputStage::INPUT_LOG_ODDS) x = LogInput(settings_, link_, x);
    return settings_.has_inverse_temperature() ? settings_.inverse_temperature() * x
                                               : Calibrate(settings_.calibrators(output), x);
  });
  if (settings_.has_inverse_temperature()) return row.Softmax();
  if (outputs_ > 1) row.Normalize();
}

void OutputStage::Predict(Intervals& row) const {
  const v1::OutputStage::Input input = settings_.calibrator_input();
  if (!calibrates() || input != v1::OutputStage::INPUT_MARGIN) BoundLink(link_, row);
  for (size_t output = 0; output < row.size() && changes_predictions(); ++output) {
    Interval& x = row[output];
    if (target_) {
      Intervals registers(target_steps_.steps.size(), x);
      for (size_t i = 1; i < registers.size(); ++i) {
        registers[i] = Enclose(target_steps_.steps[i], target_steps_.operands.data(),
                               target_->lookups(), registers.data());
      }
      x = registers[target_steps_.results[0]];
      continue;
    }
    if (input >= v1::OutputStage::INPUT_LOG_ODDS) {
      x = {LogInput(settings_, link_, x.low), LogInput(settings_, link_, x.high)};
    }
    x = settings_.has_inverse_temperature() ? x * settings_.inverse_temperature()
                                            : BoundCalibrated(settings_.calibrators(output), x);
  }
  if (settings_.has_inverse_temperature()) return BoundShares(&Attributed::Softmax, row);
  if (calibrates() && outputs_ > 1) BoundShares(&Attributed::Normalize, row);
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

double OutputStage::ScoreOf(double probability) const {
  // Isotonic calibration can give a probability of 0 or 1, whose odds have no score.
  constexpr double kLeast = 1e-9;
  probability = std::clamp(probability, kLeast, 1 - kLeast);
  return PointsAt(std::log(probability / (1 - probability)));
}

}  // namespace understory
