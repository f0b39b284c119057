#include "server/scoring/scorer.h"

#include "models/base/status.h"
#include "models/batch/extras.h"
#include "server/scoring/groups.h"
#include "server/scoring/scored_rows.h"

namespace understory {
namespace {

// Calibrates or transforms the predictions, and then decides each row's class and score.
void ApplyOutputStage(const CompiledModel& model, ScoredRows& scored) {
  const OutputStage& stage = model.output;
  const size_t outputs = scored.shape.outputs;
  for (int64_t row = 0; stage.changes_predictions() && row < scored.count(); ++row) {
    if (scored.Rejected(row)) continue;
    stage.Apply(scored.Margins(row), {scored.results.predictions.data() + row * outputs, outputs});
  }
  scored.classes.resize(model.facts.classes.empty() ? 0 : scored.count(), ScoredRows::kNoClass);
  for (size_t row = 0; row < scored.classes.size(); ++row) {
    if (!scored.Rejected(row)) scored.classes[row] = stage.ClassOf(scored.Predictions(row));
  }
  for (int64_t row = 0; stage.has_points() && row < scored.count(); ++row) {
    scored.scores.push_back(stage.ScoreOf(scored.Margins(row), scored.Predictions(row)));
  }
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
  baselines.resize(scored.count() * outputs);
  for (int64_t row = 0; row < scored.count(); ++row) {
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

// Turns an explanation of the margin into one in points.
void Rescale(OutputStage::PointScale scale, ScoredRows& scored) {
  if (scale.offset == 0 && scale.slope == 1) return;
  for (WireArray<float>* array : {&scored.results.contributions, &scored.results.pairs}) {
    for (float& value : std::span(array->data(), array->span().size())) {
      value = static_cast<float>(value * scale.slope);
    }
  }
  for (double& baseline : scored.baselines) baseline = scale.offset + scale.slope * baseline;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Scorer>> Scorer::Create(Bundle& bundle, std::string name,
                                                       const std::string& place,
                                                       const Resources& resources) {
  ASSIGN_OR_RETURN(CompiledModel model,
                   CompiledModel::Compile(bundle, std::move(name), place, resources));
  ASSIGN_OR_RETURN(
      Transformer transformer,
      Transformer::Create(std::move(bundle.preprocessing), model.engines(), resources.devices));
  return std::make_unique<Scorer>(std::move(model), std::move(transformer), resources);
}

absl::StatusOr<std::shared_ptr<const ExplainSettings>> Scorer::Resolve(
    const v1::ExplainOptions& options, const v1::PairOptions* pairs,
    const v1::ReasonOptions* reasons) const {
  ASSIGN_OR_RETURN(ExplainSettings settings,
                   ExplainSettings::Resolve(model_, options, pairs, reasons));
  return std::make_shared<const ExplainSettings>(std::move(settings));
}

absl::StatusOr<ScoredRows> Scorer::Score(Query& query, const v1::Background& background) const {
  RETURN_IF_ERROR(Accept(query));
  if (query.engines == nullptr) RETURN_IF_ERROR(Prepare(query, background, false));
  ASSIGN_OR_RETURN(Results results,
                   query.engines->cpu->Run({query.task, query.reproducible}, query.rows));
  ASSIGN_OR_RETURN(ScoredRows scored, ScoredRows::From(query, 0, std::move(results)));
  return Finish(std::move(scored));
}

absl::Status Scorer::Accept(Query& query) const {
  const Unit unit = query.explain != nullptr ? query.explain->unit : Unit::kMargin;
  const Extras& extras = query.rows.extras;
  if (NeedsTargets(unit) && !extras.targets) {
    RETURN_IF_ERROR(ResolveLabels(classes(), outputs(), query.first_row, query.rows));
  }
  RETURN_IF_ERROR(CheckGroupOptions(query));
  if (unit != Unit::kMargin && extras.base_margins) {
    return Invalid("with base margins, which a background lacks, only the margin can be explained");
  }
  if (NeedsTargets(unit) && query.rows.count > 0 && !extras.targets) {
    return Invalid("contributions to the loss need each row's label");
  }
  query.task = query.explain != nullptr ? Task::kExplain : Task::kPredict;
  if (query.engines == nullptr) {
    query.engines = query.explain != nullptr ? explainers_.Find(*query.explain) : model_.engines();
  }
  Estimate(query);
  return absl::OkStatus();
}

absl::Status Scorer::Prepare(Query& query, const v1::Background& background, bool more_rows_follow,
                             GoOn go_on) const {
  // A reproducible row must get the same kernel alone as in any batch.
  const int64_t rows = more_rows_follow || query.reproducible ? INT32_MAX : query.rows.count;
  ASSIGN_OR_RETURN(query.engines, explainers_.Prepare(*query.explain, background, rows, go_on));
  Estimate(query);
  return absl::OkStatus();
}

void Scorer::Estimate(Query& query) const {
  const Engines& engines = query.engines != nullptr ? *query.engines : *model_.engines();
  query.row_nanoseconds = query.explain != nullptr
                              ? ExplainNanoseconds(*query.explain, query.engines.get())
                              : engines.cost.RowNanoseconds(Task::kPredict);
  query.on_gpu = devices_.PrefersGpu(engines, {query.task, query.reproducible},
                                     query.rows.count * query.row_nanoseconds);
}

void Scorer::Start(const Query& query, const Piece& piece, OnScored done) const {
  transformer_.Start(query, piece,
                     [this, done = std::move(done)](absl::StatusOr<ScoredRows> scored) mutable {
                       std::move(done)(!scored.ok() ? scored.status() : UnlessOutOfMemory([&] {
                         return Finish(*std::move(scored));
                       }));
                     });
}

absl::StatusOr<ScoredRows> Scorer::Finish(ScoredRows scored) const {
  ApplyOutputStage(model_, scored);
  if (const ExplainSettings* settings = scored.query.explain.get()) {
    AddBaselines(scored);
    Rescale(settings->scale, scored);
    for (int64_t row = 0; settings->reasons && row < scored.count(); ++row) {
      scored.reasons.push_back(ReasonsFor(model_, scored, row));
    }
    if (scored.query.feature_values) {
      ASSIGN_OR_RETURN(scored.feature_values, FeatureValuesFor(scored));
    }
  }
  scored.groups = GroupResultsFor(scored);
  for (Observer* observer : observers_) {
    if (scored.query.observed) observer->Observe(scored);
  }
  return scored;
}

}  // namespace understory
