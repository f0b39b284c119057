#include "server/scoring/summary.h"

#include <cmath>

namespace understory {
namespace {

// Factors are averaged by their logarithms.
template <typename T>
std::vector<T> LogsOf(std::span<const T> factors) {
  std::vector<T> logs;
  logs.reserve(factors.size());
  for (const T factor : factors) logs.push_back(std::log(factor));
  return logs;
}

}  // namespace

void Summary::Add(const ScoredRows& scored, int64_t row, bool keeps_points) {
  ++(scored.Rejected(row) ? rejected : rows);
  const double own = WeightIn(scored, row);
  if (scored.Rejected(row) || own == 0) return;
  weight += own;
  const int64_t cells = scored.shape.outputs * scored.shape.contributors;
  const auto values = scored.results.contributions.span().subspan(row * cells, cells);
  if (scored.query.explain->in_factors()) {
    baselines.Add(LogsOf(scored.Baselines(row)), own);
    contributions.Add(LogsOf(values), own);
  } else {
    baselines.Add(scored.Baselines(row), own);
    contributions.Add(values, own);
  }
  quality.Add(scored, row, own, keeps_points);
}

absl::Status Summaries::Add(const ScoredRows& scored) {
  for (const auto& [column, more] : scored.results.counts) {
    counts[column].missing += more.missing;
    counts[column].unseen += more.unseen;
  }
  for (int64_t row = 0; row < scored.count(); ++row) {
    if (!scored.Rejected(row)) pairs.Add(scored.PairCells(row), WeightIn(scored, row));
  }
  return AddRows(scored, [&](Summary& summary, int64_t row, bool keeps_points) {
    summary.Add(scored, row, keeps_points);
  });
}

}  // namespace understory
