#include "server/scoring/outputs.h"

#include <algorithm>
#include <cmath>

namespace understory {
namespace {

template <typename T>
std::span<T> All(WireArray<T>& array) {
  return {array.data(), array.span().size()};
}

double BaselineOf(const Engines& engines, int64_t output, double target) {
  const Explainer& explainer = engines.explainer;
  if (explainer.background == nullptr) return engines.plan->baseline[output];
  if (explainer.unit == Unit::kMargin) return explainer.background->mean_margins[output];
  return explainer.background->Baseline(explainer.unit, engines.plan->link, output, target);
}

// Rows share one baseline, unless the loss is explained or they bring their own base margins.
void AddBaselines(ScoredRows& scored) {
  const Engines& engines = *scored.query.engines;
  const Extras& extras = scored.query.rows.extras;
  const bool has_targets = NeedsTargets(engines.explainer.unit) && extras.targets;
  const int64_t outputs = scored.shape.outputs;
  std::vector<double>& baselines = scored.baselines;
  const int64_t rows = scored.results.kept ? 1 : scored.count();
  baselines.resize(rows * outputs);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < outputs; ++i) {
      const double target =
          has_targets ? ReadNumber(*extras.targets, scored.first + row, i).real : 0;
      baselines[row * outputs + i] =
          row > 0 && !has_targets ? baselines[i] : BaselineOf(engines, i, target);
    }
  }
  for (int64_t row = 0; extras.base_margins && row < scored.count(); ++row) {
    Rebase(*extras.base_margins, scored.first + row, engines.plan->intercepts.data(),
           &baselines[row * outputs]);
  }
}

// An offset's contribution is its distance from the background's mean, or else from zero.
void AddOffsets(ScoredRows& scored) {
  const Engines& engines = *scored.query.engines;
  const Program& program = engines.plan->program;
  const Background* background = engines.explainer.background.get();
  for (size_t i = 0; i < program.offsets().size(); ++i) {
    const Program::Offset& offset = program.offsets()[i];
    const double usual = background == nullptr ? 0 : background->mean_offsets[i];
    const uint32_t place = engines.explainer.layout->PlacesOf(*engines.plan, offset.player)[0];
    for (int64_t row = 0; row < scored.count(); ++row) {
      const double value = program.ValueOf(offset, scored.query.rows, scored.first + row);
      scored.results.margins.data()[row] += value;
      if (scored.baselines.empty()) continue;
      scored.baselines[row] += usual;
      scored.results.contributions.data()[row * scored.shape.contributors + place] += value - usual;
    }
  }
}

// Views one row. Its explanation is left out unless it is `wanted`.
TreeSums SumsOf(const ScoredRows& scored, int64_t row, bool wanted) {
  if (!wanted) return {scored.Margins(row)};
  const int64_t cells = scored.shape.outputs * scored.shape.contributors;
  return {scored.Margins(row), scored.Baselines(row),
          scored.results.contributions.span().subspan(row * cells, cells)};
}

template <typename Values, typename T>
void Store(const Values& values, int64_t row, T* array) {
  std::ranges::copy(values, array + row * values.size());
}

// Leaves the ensemble's margins in place of its members'. Rows only move toward the front.
void CombineMembers(const CompiledModel& model, ScoredRows& scored) {
  Results& results = scored.results;
  const bool explains = !scored.baselines.empty();
  for (int64_t row = 0; row < scored.count(); ++row) {
    const Attributed margins = model.MarginsFor(SumsOf(scored, row, explains));
    Store(margins.values, row, results.margins.data());
    Store(margins.baselines, row, scored.baselines.data());
    Store(margins.contributions, row, results.contributions.data());
  }
  scored.shape.outputs = model.outputs();
  const int64_t values = scored.count() * model.outputs();
  results.margins.Shrink(values);
  results.predictions.Shrink(values);
  if (!explains) return;
  scored.baselines.resize(values);
  results.contributions.Shrink(values * scored.shape.contributors);
}

// Makes the predictions anew from the margins, and carries the explanation along if it is to be.
void Predict(const OutputStage& stage, ScoredRows& scored) {
  Results& results = scored.results;
  const ExplainSettings* settings = scored.query.explain.get();
  const bool carried = settings != nullptr && settings->carried;
  for (int64_t row = 0; row < scored.count(); ++row) {
    if (scored.Rejected(row)) {
      std::fill_n(results.predictions.data() + row * stage.outputs(), stage.outputs(), kMissing);
      continue;
    }
    Attributed answer = SumsOf(scored, row, carried).Take(0, stage.outputs());
    // Pairs are scaled as the contributions are. Only a model with one output has them here.
    const std::span<float> pairs =
        All(results.pairs)
            .subspan(carried ? row * scored.shape.pairs : 0, carried ? scored.shape.pairs : 0);
    answer.contributions.insert(answer.contributions.end(), pairs.begin(), pairs.end());
    stage.Predict(answer);
    Store(answer.values, row, results.predictions.data());
    if (!carried) continue;
    if (settings->options.unit() == v1::UNIT_POINTS) {
      answer.Map([&](size_t, double probability) { return stage.ScoreOf(probability); });
    }
    std::copy(answer.contributions.end() - pairs.size(), answer.contributions.end(), pairs.begin());
    answer.contributions.resize(answer.contributions.size() - pairs.size());
    Store(answer.baselines, row, scored.baselines.data());
    Store(answer.contributions, row, results.contributions.data());
  }
}

void Decide(const CompiledModel& model, ScoredRows& scored) {
  const OutputStage& stage = model.output;
  scored.classes.resize(model.facts.classes.empty() ? 0 : scored.count(), ScoredRows::kNoClass);
  for (size_t row = 0; row < scored.classes.size(); ++row) {
    if (!scored.Rejected(row)) scored.classes[row] = stage.ClassOf(scored.Predictions(row));
  }
  const std::optional<OutputStage::PointScale>& linear = stage.point_scale();
  for (int64_t row = 0; stage.has_points() && row < scored.count(); ++row) {
    scored.scores.push_back(linear ? linear->offset + linear->slope * scored.Margins(row)[0]
                                   : stage.ScoreOf(scored.Predictions(row).back()));
  }
}

void Scale(OutputStage::PointScale scale, ScoredRows& scored) {
  if (scale.offset == 0 && scale.slope == 1) return;
  for (WireArray<float>* array : {&scored.results.contributions, &scored.results.pairs}) {
    for (float& value : All(*array)) value = static_cast<float>(value * scale.slope);
  }
  for (double& baseline : scored.baselines) baseline = scale.offset + scale.slope * baseline;
}

}  // namespace

void FinishOutputs(const CompiledModel& model, ScoredRows& scored) {
  const ExplainSettings* settings = scored.query.explain.get();
  if (settings != nullptr) AddBaselines(scored);
  if (scored.results.kept) return;
  if (model.ensemble != nullptr) CombineMembers(model, scored);
  const bool has_offsets = !model.plan().program.offsets().empty();
  if (has_offsets) AddOffsets(scored);
  if (model.ensemble != nullptr || has_offsets || model.output.changes_predictions() ||
      (settings != nullptr && settings->carried)) {
    Predict(model.output, scored);
  }
  Decide(model, scored);
  if (settings != nullptr) Scale(settings->scale, scored);
}

bool LeavesAnswersAlone(const CompiledModel& model, const Query& query) {
  if (model.ensemble != nullptr || !model.plan().program.offsets().empty() ||
      model.output.changes_predictions()) {
    return false;
  }
  const ExplainSettings* settings = query.explain.get();
  return settings == nullptr || (settings->options.unit() == v1::UNIT_MARGIN && !settings->pairs &&
                                 !settings->reasons && !query.rows.extras.base_margins);
}

void Exponentiate(ScoredRows& scored) {
  for (float& value : All(scored.results.contributions)) value = std::exp(value);
  for (double& baseline : scored.baselines) baseline = std::exp(baseline);
  for (RowReasons& row : scored.reasons) {
    for (RowReasons::Reason& reason : row.reasons) {
      reason.contribution = std::exp(reason.contribution);
    }
  }
}

}  // namespace understory
