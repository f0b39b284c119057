#include "server/rpc/answers.h"

#include <algorithm>

#include "models/base/status.h"
#include "server/model/faults.h"
#include "server/rpc/room.h"

namespace understory {
namespace {

bool IsMarginByColumn(const Query& query) {
  const Recipe* recipe = query.recipe.get();
  return recipe != nullptr && recipe->ledger == query.model->plan().ledger &&
         recipe->unit == Unit::kMargin && recipe->scale.slope == 1;
}

}  // namespace

Answers::Answers(const Query& query, int64_t first, Results results)
    : query_(query),
      shape_(query.engines->cpu->shape()),
      first_(first),
      results_(std::move(results)),
      baselines_(query.recipe == nullptr ? 0 : count() * shape_.outputs) {}

absl::StatusOr<Answers> Answers::Finish(const Query& query, int64_t first, Results results) {
  const ServedModel& model = *query.model;
  if (!query.keep_going) {
    RETURN_IF_ERROR(CheckFaults(model.plan().program,
                                {&query.rows, first, std::ssize(results.faults), &results},
                                query.first_row));
  }
  Answers answers(query, first, std::move(results));
  if (query.work.task != Task::kTransform && model.output.changes_predictions()) {
    const size_t outputs = answers.shape_.outputs;
    for (int64_t row = 0; row < answers.count(); ++row) {
      model.output.Apply(answers.Margins(row),
                         {answers.results_.predictions.data() + row * outputs, outputs});
    }
  }
  if (query.recipe != nullptr) {
    answers.FillBaselines();
    answers.Rescale();
  }
  if (query.keep_going) answers.BlankRejectedRows();
  if (model.watch != nullptr && query.work.task != Task::kTransform) {
    model.watch->Observe({&query.rows, first, answers.count(), &answers.results_},
                         IsMarginByColumn(query), Watch::Clock::now());
  }
  return answers;
}

void Answers::FillBaselines() {
  const Plan& plan = *query_.engines->plan;
  const Explainer& explainer = query_.engines->explainer;
  const Extras& extras = query_.rows.extras;
  const bool each_its_own = NeedsTargets(explainer.unit) && extras.targets;
  for (int64_t row = 0; row < count(); ++row) {
    double* baseline = baselines_.data() + row * shape_.outputs;
    for (int64_t i = 0; i < shape_.outputs; ++i) {
      const double target = each_its_own ? ReadNumber(*extras.targets, first_ + row, i).real : 0;
      baseline[i] = row > 0 && !each_its_own          ? baselines_.data()[i]
                    : explainer.background == nullptr ? plan.baseline[i]
                    : explainer.unit == Unit::kMargin
                        ? explainer.background->mean_margins[i]
                        : explainer.background->Baseline(explainer.unit, plan.link, i, target);
    }
  }
  for (int64_t row = 0; extras.base_margins && row < count(); ++row) {
    Rebase(*extras.base_margins, first_ + row, plan.intercepts.data(),
           baselines_.data() + row * shape_.outputs);
  }
}

void Answers::Rescale() {
  const auto [offset, slope] = query_.recipe->scale;
  if (offset == 0 && slope == 1) return;
  for (WireArray<float>* array : {&results_.contributions, &results_.pairs}) {
    for (float& value : std::span(array->data(), array->span().size())) {
      value = static_cast<float>(value * slope);
    }
  }
  for (double& baseline : std::span(baselines_.data(), baselines_.span().size())) {
    baseline = offset + slope * baseline;
  }
}

// A cell that could not be read is its row's fault, whatever the missing value in its place led to.
void Answers::BlankRejectedRows() {
  const auto& unreadable = query_.rows.unreadable;
  const auto begin = unreadable.lower_bound({first_, 0});
  for (auto it = unreadable.lower_bound({first_ + count(), 0}); it != begin;) {
    const auto [row, column] = (--it)->first;
    results_.faults[row - first_] = MakeFault(column, Problem::kUnreadable);
  }
  for (int64_t row = 0; row < count(); ++row) {
    if (!Rejected(row)) continue;
    const auto blank = [&](auto& array) {
      const int64_t width = std::ssize(array.span()) / count();
      std::fill_n(array.data() + row * width, width, kMissing);
    };
    blank(results_.features);
    blank(results_.margins);
    blank(results_.predictions);
    blank(results_.contributions);
    blank(results_.pairs);
  }
}

void Answers::AddCounts(const Counts& all, const Schema& schema, Repeated<v1::ColumnCounts>& list) {
  for (const bool unseen : {true, false}) {
    for (const auto& [column, counts] : all) {
      if ((counts.unseen > 0) != unseen || list.size() == kMostCounts) continue;
      v1::ColumnCounts& entry = *list.Add();
      entry.set_column(schema.columns()[column].name);
      entry.set_missing(counts.missing);
      entry.set_unseen(counts.unseen);
    }
  }
}

void Answers::AddProblems(Repeated<v1::RowProblem>& list) const {
  const Program& program = model().plan().program;
  for (int64_t row = 0; row < count(); ++row) {
    const auto add = [&](uint32_t subject, Problem problem) -> v1::RowProblem& {
      v1::RowProblem& entry = *list.Add();
      entry.set_row(query_.first_row + first_ + row);
      entry.set_column(program.Subject(subject).name);
      entry.set_kind(static_cast<v1::RowProblem::Kind>(problem));
      return entry;
    };
    if (const Fault fault = results_.faults[row]; fault != kNoFault) {
      add(SubjectOf(fault), ProblemOf(fault))
          .set_error(CauseOf(fault, program, query_.rows, first_ + row));
      continue;
    }
    for (int64_t i = 0; i < shape_.flags; ++i) {
      const Problem problem = results_.flags[row * shape_.flags + i];
      if (problem != Problem::kNone) add(model().plan().scoring.flagged[i], problem);
    }
  }
}

}  // namespace understory
