#include "server/scoring/quality.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

namespace understory {
namespace {

constexpr int kCalibrationBins = 10;

// As in scikit-learn, so that a certain mistake costs a finite amount.
double ClippedLog(double probability) {
  constexpr double kLeast = std::numeric_limits<double>::epsilon();
  return std::log(std::clamp(probability, kLeast, 1 - kLeast));
}

}  // namespace

double WeightIn(const ScoredRows& scored, int64_t row) {
  const std::optional<Cells>& weights = scored.query.rows.extras.weights;
  return weights ? ReadNumber(*weights, scored.first + row, 0).real : 1;
}

void QualityTally::Add(const ScoredRows& scored, int64_t row, double weight, bool keeps_points) {
  weight_ += weight;
  const std::span<const double> predictions = scored.Predictions(row);
  predictions_.resize(predictions.size());
  for (size_t i = 0; i < predictions.size(); ++i) predictions_[i] += weight * predictions[i];
  if (!scored.classes.empty()) {
    decisions_.resize(std::max<size_t>(predictions.size(), 2));
    decisions_[scored.classes[row]] += weight;
  }
  if (!scored.scores.empty()) score_ += weight * scored.scores[row];
  has_all_points_ &= keeps_points;
  points_.resize(has_all_points_ ? predictions.size() : 0);
  if (scored.query.rows.extras.targets) AddErrors(scored, row, weight);
}

void QualityTally::AddErrors(const ScoredRows& scored, int64_t row, double weight) {
  labelled_ = true;
  const std::span<const double> predictions = scored.Predictions(row);
  const bool is_binary = predictions.size() == 1;
  size_t true_class = 0;
  double largest = is_binary ? 0.5 : 0;
  for (size_t i = 0; i < predictions.size(); ++i) {
    const double target = ReadNumber(*scored.query.rows.extras.targets, scored.first + row, i).real;
    squared_error_ +=
        weight * (predictions[i] - target) * (predictions[i] - target) / predictions.size();
    log_loss_ -= weight * target * ClippedLog(predictions[i]);
    if (is_binary) log_loss_ -= weight * (1 - target) * ClippedLog(1 - predictions[i]);
    if (target > largest) std::tie(largest, true_class) = std::pair(target, is_binary ? 1 : i);
    if (has_all_points_ && !std::isnan(predictions[i])) {
      points_[i].push_back({predictions[i], weight, target});
    }
  }
  if (!scored.classes.empty() && scored.classes[row] == true_class) correct_ += weight;
}

// The chance that a positive row is ranked above a negative one, where a tie counts as half.
std::optional<double> QualityTally::AreaUnderCurve(const std::vector<Point>& rising) {
  double positives = 0, negatives = 0, area = 0;
  for (auto it = rising.begin(); it != rising.end();) {
    double positive = 0, negative = 0;
    for (const double tied = it->prediction; it != rising.end() && it->prediction == tied; ++it) {
      positive += it->weight * it->target;
      negative += it->weight * (1 - it->target);
    }
    area += positive * (negatives + negative / 2);
    positives += positive;
    negatives += negative;
  }
  return positives > 0 && negatives > 0 ? std::optional(area / positives / negatives)
                                        : std::nullopt;
}

void QualityTally::Calibrate(const std::vector<Point>& rising, v1::Quality& quality) {
  double total = 0, passed = 0;
  for (const Point& point : rising) total += point.weight;
  for (auto it = rising.begin(); it != rising.end();) {
    const double end =
        (std::floor(passed / total * kCalibrationBins + 1e-9) + 1) / kCalibrationBins;
    Point sum;
    for (double last = it->prediction;
         it != rising.end() && (passed < total * (end - 1e-10) || it->prediction == last); ++it) {
      last = it->prediction;
      passed += it->weight;
      sum = {sum.prediction + it->weight * it->prediction, sum.weight + it->weight,
             sum.target + it->weight * it->target};
    }
    v1::Quality::Bin& bin = *quality.add_calibration();
    bin.set_share(sum.weight / total);
    bin.set_predicted(sum.prediction / sum.weight);
    bin.set_observed(sum.target / sum.weight);
  }
}

v1::Quality QualityTally::Finish(const CompiledModel& model) && {
  v1::Quality quality;
  const bool classifies = !model.facts.classes.empty();
  for (const double sum : predictions_) quality.add_mean_prediction(sum / weight_);
  for (const double sum : decisions_) quality.add_decision_shares(sum / weight_);
  if (model.output.has_points()) quality.set_mean_score(score_ / weight_);
  if (!labelled_) return quality;
  const bool is_on_labels_scale = model.gives_probabilities || !classifies;
  if (is_on_labels_scale) quality.set_rmse(std::sqrt(squared_error_ / weight_));
  if (model.gives_probabilities) quality.set_log_loss(log_loss_ / weight_);
  if (classifies) quality.set_accuracy(correct_ / weight_);

  std::vector<Point> pooled;
  double areas = 0, classes = 0;
  for (std::vector<Point>& points : points_) {
    std::ranges::sort(points, {}, &Point::prediction);
    if (const auto area = AreaUnderCurve(points); area && classifies) {
      areas += *area;
      ++classes;
    }
    const auto middle = pooled.insert(pooled.end(), points.begin(), points.end());
    std::ranges::inplace_merge(pooled, middle, {}, &Point::prediction);
    points = {};
  }
  if (classes > 0) quality.set_auc(areas / classes);
  if (is_on_labels_scale) Calibrate(pooled, quality);
  return quality;
}

}  // namespace understory
