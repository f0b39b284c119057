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

void ListRejections(ScoredRows& scored) {
  const Query& query = scored.query;
  const Program& program = query.engines->plan->program;
  for (int64_t row = scored.first; row < scored.first + scored.count(); ++row) {
    const Fault fault = scored.results.faults[row - scored.first];
    if (fault == kNoFault) continue;
    scored.rejections.push_back({query.first_row + row, program.Subject(SubjectOf(fault)).name,
                                 ProblemOf(fault), CauseOf(fault, program, query.rows, row)});
  }
}

}  // namespace

void ScoredRows::ForEachProblem(absl::FunctionRef<void(const RowProblem&)> visit) const {
  const std::span<const Problem> flags = results.flags;
  if (rejections.empty() && std::ranges::count(flags, Problem::kNone) == std::ssize(flags)) return;
  const Plan& plan = *query.engines->plan;
  auto rejection = rejections.begin();
  for (int64_t row = 0; row < count(); ++row) {
    if (Rejected(row)) {
      visit(*rejection++);
      continue;
    }
    for (int64_t i = 0; i < shape.flags; ++i) {
      const Problem kind = flags[row * shape.flags + i];
      if (kind == Problem::kNone) continue;
      const Column& column = plan.program.schema().columns()[plan.scoring.flagged[i]];
      visit({query.first_row + first + row, column.name, kind, "",
             column.rules.For(kind) != Policy::kFlag});
    }
  }
}

absl::StatusOr<ScoredRows> ScoredRows::From(const Query& query, int64_t first, Results results) {
  ScoredRows scored{query, first, query.engines->cpu->shape(), std::move(results)};
  if (query.keep_going) {
    BlankRejectedRows(scored);
    ListRejections(scored);
  } else {
    RETURN_IF_ERROR(CheckFaults(query.engines->plan->program,
                                {&query.rows, first, scored.count(), &scored.results},
                                query.first_row));
  }
  return scored;
}

}  // namespace understory
