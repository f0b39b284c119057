#include "server/what_if/goal.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory::what_if {
namespace {

// Of the model's scale. It allows for sums that are added in another order than the engines'.
constexpr double kSumsRounding = 1e-11;

// Negative if the two do not meet. One end of a goal is usually infinite.
double Overlap(const Interval& reach, const Interval& goal) {
  const auto gap = [](double high, double low) { return high == low ? 0 : high - low; };
  return std::min(gap(reach.high, goal.low), gap(goal.high, reach.low));
}

}  // namespace

absl::StatusOr<Goal> Goal::Resolve(const CompiledModel& model, const Options& options) {
  Goal goal;
  goal.model_ = &model;
  goal.prediction_ = options.prediction;
  goal.output_ = options.output.value_or(0);
  goal.score_ = options.score;
  const std::vector<std::string>& classes = model.facts.classes;
  if (options.to.empty() && !options.prediction && !options.score) {
    return Invalid("there is no goal; give ", classes.empty() ? "" : "a class to reach, or ",
                   "a least or greatest prediction", model.output.has_points() ? " or score" : "");
  }
  if (!options.to.empty()) {
    if (classes.empty()) return Invalid("the model has no classes; give a prediction to reach");
    goal.class_ = model.facts.FindClass(options.to);
    if (goal.class_ == classes.size()) {
      const auto quote = [](std::string* out, const std::string& name) { *out += Quote(name); };
      return Invalid("there is no class ", Quote(options.to), "; the classes are ",
                     absl::StrJoin(std::span(classes).first(std::min<size_t>(classes.size(), 10)),
                                   ", ", quote),
                     classes.size() > 10 ? ", ..." : "");
    }
  }
  if (options.score && !model.output.has_points()) {
    return Invalid("the model has no scale of points; give a prediction to reach");
  }
  for (const std::optional<Interval>& range : {options.prediction, options.score}) {
    if (range && !range->has_numbers()) return Invalid("the goal's min must be at most its max");
  }
  if (const auto& range = options.prediction;
      range && model.gives_probabilities &&
      (range->low > 1 || (range->high > 1 && std::isfinite(range->high)) || range->high < 0)) {
    return Invalid("the model gives probabilities, so the goal must be between 0 and 1");
  }
  if (options.output && !options.prediction) return Invalid("output is for a goal's prediction");
  if (options.prediction &&
      (options.output ? *options.output >= model.outputs() : model.outputs() > 1)) {
    return Invalid("the model has ", Count(model.outputs(), "output"),
                   "; say which the goal is about, counted from 0");
  }
  return goal;
}

bool Goal::IsMet(const ScoredRows& scored, int64_t row) const {
  return !scored.Rejected(row) && (!class_ || scored.classes[row] == *class_) &&
         (!prediction_ || prediction_->Has(scored.Predictions(row)[output_])) &&
         (!score_ || score_->Has(scored.scores[row]));
}

std::optional<double> Goal::HeadroomForClass(const Intervals& margins,
                                             const Intervals& final) const {
  const OutputStage& stage = model_->output;
  // A softmax keeps the margins' order, and their bounds are the tighter.
  const bool by_margins = final.size() > 2 && stage.link().kind == Link::Kind::kSoftmax &&
                          stage.link().scale > 0 && !stage.calibrates();
  Attributed::Values best;
  double own = 0, rival = final.size() == 1 ? 0 : -HUGE_VAL;
  for (const Interval& each : by_margins ? margins : final) {
    const bool is_own = class_ == (final.size() == 1 ? 1 : best.size());
    best.push_back(is_own ? each.high : each.low);
    if (is_own) own = each.high;
    if (!is_own) rival = final.size() == 1 ? each.low : std::max(rival, each.low);
  }
  return stage.ClassOf(best) == class_ ? std::optional(own - rival) : std::nullopt;
}

std::optional<double> Goal::Headroom(VariedRow::Bounds bounds) const {
  if (bounds.is_rejected) return std::nullopt;
  for (Interval& sum : bounds.sums) {
    sum += {-kSumsRounding * model_->plan().scale, kSumsRounding * model_->plan().scale};
  }
  Intervals margins =
      model_->ensemble != nullptr ? model_->ensemble->Margins(bounds.sums) : std::move(bounds.sums);
  margins[0] += bounds.offset;
  const OutputStage& stage = model_->output;
  Intervals final = margins;
  stage.Predict(final);

  double headroom = HUGE_VAL;
  if (prediction_) headroom = Overlap(final[output_], *prediction_);
  if (score_) {
    const auto& scale = stage.point_scale();
    const Interval& x = scale ? margins[0] : final.back();
    const auto score = [&](double at) {
      return scale ? scale->offset + scale->slope * at : stage.ScoreOf(at);
    };
    headroom = std::min(headroom, Overlap(Interval::Of({score(x.low), score(x.high)}), *score_));
  }
  if (headroom < 0) return std::nullopt;
  return class_ ? HeadroomForClass(margins, final) : headroom;
}

}  // namespace understory::what_if
