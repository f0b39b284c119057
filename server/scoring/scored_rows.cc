#include "server/scoring/scored_rows.h"

#include <algorithm>

#include "models/base/status.h"
#include "server/scoring/faults.h"

namespace understory {
namespace {

void BlankRejectedRows(ScoredRows& scored) {
  Results& results = scored.results;
  // A cell that could not be read was scored as missing. The row's first such cell is its fault,
  // whatever else that led to.
  const auto& unreadable = scored.query.rows.unreadable;
  const auto begin = unreadable.lower_bound({scored.first, 0});
  for (auto it = unreadable.lower_bound({scored.first + scored.count(), 0}); it != begin;) {
    const auto [row, column] = (--it)->first;
    results.faults[row - scored.first] = MakeFault(column, Problem::kUnreadable);
  }
  for (int64_t row = 0; row < scored.count(); ++row) {
    if (!scored.Rejected(row)) continue;
    const auto blank = [&](auto& array) {
      const int64_t width = std::ssize(array.span()) / scored.count();
      std::fill_n(array.data() + row * width, width, kMissing);
    };
    blank(results.features);
    blank(results.margins);
    blank(results.predictions);
    blank(results.contributions);
    blank(results.pairs);
  }
}

void ListProblems(ScoredRows& scored) {
  const Query& query = scored.query;
  const Plan& plan = *query.engines->plan;
  for (int64_t row = 0; row < scored.count(); ++row) {
    const auto add = [&](uint32_t subject, Problem kind, std::string error) {
      scored.problems.push_back({query.first_row + scored.first + row,
                                 plan.program.Subject(subject).name, kind, std::move(error)});
    };
    if (const Fault fault = scored.results.faults[row]; fault != kNoFault) {
      add(SubjectOf(fault), ProblemOf(fault),
          CauseOf(fault, plan.program, query.rows, scored.first + row));
      continue;
    }
    for (int64_t i = 0; i < scored.shape.flags; ++i) {
      const Problem kind = scored.results.flags[row * scored.shape.flags + i];
      if (kind != Problem::kNone) add(plan.scoring.flagged[i], kind, "");
    }
  }
}

}  // namespace

absl::StatusOr<ScoredRows> ScoredRows::From(const Query& query, int64_t first, Results results) {
  ScoredRows scored{query, first, query.engines->cpu->shape(), std::move(results)};
  if (query.keep_going) {
    BlankRejectedRows(scored);
  } else {
    RETURN_IF_ERROR(CheckFaults(query.engines->plan->program,
                                {&query.rows, first, scored.count(), &scored.results},
                                query.first_row));
  }
  ListProblems(scored);
  return scored;
}

}  // namespace understory
