#include "server/scoring/scorer.h"

#include "models/base/status.h"
#include "models/batch/extras.h"
#include "server/scoring/groups.h"
#include "server/scoring/outputs.h"
#include "server/scoring/scored_rows.h"

namespace understory {
namespace {

absl::Status CheckTakesBaseMargins(const CompiledModel& model, const ExplainSettings* settings) {
  if (!model.plan().program.offsets().empty()) {
    return Invalid(
        "this model takes its exposure or offset from a column, so it takes no base margins");
  }
  if (model.has_members) {
    return Invalid("an ensemble takes no base margins; export it with exposure= or offset=");
  }
  if (settings == nullptr || settings->unit == Unit::kMargin) return absl::OkStatus();
  return Invalid("with base margins, which a background lacks, only the margin can be explained");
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
  if (extras.base_margins) RETURN_IF_ERROR(CheckTakesBaseMargins(model_, query.explain.get()));
  if (NeedsTargets(unit) && query.rows.count > 0 && !extras.targets) {
    return Invalid("contributions to the loss need each row's label");
  }
  if (query.kept && !LeavesAnswersAlone(model_, query)) query.kept = {};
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
  ASSIGN_OR_RETURN(query.engines, explainers_.Prepare(*query.explain, background, rows,
                                                      query.rows.is_lent, go_on));
  Estimate(query);
  return absl::OkStatus();
}

void Scorer::Estimate(Query& query) const {
  const Engines& engines = query.engines != nullptr ? *query.engines : *model_.engines();
  query.row_nanoseconds = query.explain != nullptr
                              ? ExplainNanoseconds(*query.explain, query.engines.get())
                              : engines.cost.RowNanoseconds(Task::kPredict);
  query.on_gpu =
      devices_.PrefersGpu(engines, {query.task, query.reproducible}, query.CpuNanoseconds());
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
  FinishOutputs(model_, scored);
  if (scored.results.kept) return scored;
  if (const ExplainSettings* settings = scored.query.explain.get()) {
    if (settings->reasons) scored.reasons.reserve(scored.count());
    for (int64_t row = 0; settings->reasons && row < scored.count(); ++row) {
      scored.reasons.push_back(ReasonsFor(model_, scored, row));
    }
    if (settings->in_factors()) Exponentiate(scored);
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
