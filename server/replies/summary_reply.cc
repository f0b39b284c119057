// Turns a summary's sums into the means that Summarize replies with.
#include <cmath>

#include "models/base/status.h"
#include "server/replies/replies.h"

namespace understory {
namespace {

void WriteMeans(const ServedModel& model, const ExplainSettings& settings, Summary summary,
                v1::SummarizeResponse& response) {
  response.set_rows(summary.rows);
  response.set_rejected(summary.rejected);
  response.set_weight(summary.weight);
  if (summary.weight == 0) return;
  const auto mean = [&](double sum) {
    return settings.in_factors() ? std::exp(sum / summary.weight) : sum / summary.weight;
  };
  for (const double sum : summary.baselines.plain) response.add_baseline(mean(sum));
  const size_t width = settings.layout->width;
  for (size_t place = 0; place < width; ++place) {
    v1::SummarizeResponse::Importance& importance = *response.add_importances();
    importance.set_name(settings.ContributorAt(place).name);
    for (size_t at = place; at < summary.contributions.plain.size(); at += width) {
      importance.add_mean(mean(summary.contributions.plain[at]));
      importance.add_mean_absolute(mean(summary.contributions.absolute[at]));
    }
  }
  const v1::Quality& quality = *response.mutable_quality() =
      std::move(summary.quality).Finish(model.scorer().model());
  if (quality.has_rmse()) response.set_rmse(quality.rmse());
  if (quality.has_log_loss()) response.set_log_loss(quality.log_loss());
  if (quality.has_accuracy()) response.set_accuracy(quality.accuracy());
}

}  // namespace

absl::StatusOr<std::unique_ptr<v1::SummarizeResponse>> WriteSummary(const ServedModel& model,
                                                                    const ExplainSettings& settings,
                                                                    const Engines& engines,
                                                                    Summaries summaries) {
  const double weight = summaries.all.weight;
  if (weight == 0 || !std::isfinite(weight)) {
    return Invalid(summaries.all.rows > 0
                       ? "the rows' weights do not add up to a finite number above zero"
                   : summaries.all.rejected > 0 ? "every row was rejected"
                                                : "there are no rows",
                   ", so there is nothing to summarize");
  }
  auto response = std::make_unique<v1::SummarizeResponse>();
  *response->mutable_model() = model.id();
  *response->mutable_options() = settings.options;
  response->set_rescaled(settings.rescaled);
  WriteCounts(model.scorer().schema(), summaries.counts, *response->mutable_counts());
  WriteMeans(model, settings, std::move(summaries.all), *response);
  for (auto& [name, summary] : summaries.groups) {
    v1::SummarizeResponse& group = *response->add_groups();
    group.set_group(name);
    WriteMeans(model, settings, std::move(summary), group);
  }
  const ExplainSettings::Pairs wanted = settings.pairs.value_or(ExplainSettings::Pairs());
  const WeightedSums& pairs = summaries.pairs;
  for (const uint32_t output : wanted.outputs) {
    const PairPlan& plan = *engines.explainer.pairs;
    for (const uint32_t cell : plan.Strongest<double>(output, pairs.absolute, wanted.top)) {
      v1::Pair& pair = *response->add_pairs();
      pair.set_output(output);
      pair.set_first(settings.ContributorAt(plan.cells[cell].first).name);
      pair.set_second(settings.ContributorAt(plan.cells[cell].second).name);
      pair.set_value(pairs.plain[cell] / weight);
      pair.set_mean_absolute(pairs.absolute[cell] / weight);
    }
  }
  return response;
}

}  // namespace understory
