#include "server/what_if/curves.h"

#include <algorithm>
#include <utility>

#include "models/base/status.h"
#include "server/scoring/quality.h"
#include "server/what_if/variants.h"

namespace understory::what_if {

CurveCosts CurveCosts::Of(const Scorer& scorer, const VariedColumns& columns) {
  constexpr int64_t kManyEdges = 2000;
  constexpr double kEdgeNanoseconds = 1000;
  constexpr int64_t kStepBytes = 48;
  constexpr int64_t kStepBytesInMemory = 200;
  int64_t values = 1, numbers = 0;
  for (const VariedColumn& column : columns) {
    values += column.is_listed ? std::ssize(column.categories) + 1 : kGridSteps;
    numbers += column.is_listed ? 0 : 1;
  }
  const Engines& engines = *scorer.model().engines();
  const int64_t edges = std::min(std::ssize(engines.plan->binning.cuts), numbers * kManyEdges);
  values += edges;
  return {kEdgeNanoseconds * edges, values * engines.cost.RowNanoseconds(Task::kPredict),
          values * (kStepBytes + 8 * scorer.outputs()),
          values * (kStepBytesInMemory + 24 * scorer.outputs())};
}

void Curves::FindEach(const ScoredRows& scored, const std::atomic<bool>* cancelled, OnEnd on_end) {
  Start(scored, cancelled, std::move(on_end));
}

void Curves::AddToMeans(const ScoredRows& scored, const std::atomic<bool>* cancelled,
                        OnEnd on_end) {
  of_means_ = true;
  Start(scored, cancelled, std::move(on_end));
}

void Curves::WriteRow(const ScoredRows& scored, int64_t row, List& list) {
  for (size_t i = 0; i < columns_.size() && !scored.Rejected(row); ++i) {
    list.Add(std::exchange(sweeps_[written_++], {}).ToCurve(scorer_));
    *list.rbegin()->mutable_value() = columns_[i].ShownIn(scored.query, scored.first + row);
  }
}

void Curves::WriteMeans(List& list) const {
  for (const Sweep& sweep : sweeps_) list.Add(sweep.ToCurve(scorer_));
}

void Curves::Start(const ScoredRows& scored, const std::atomic<bool>* cancelled, OnEnd on_end) {
  scored_ = &scored;
  cancelled_ = cancelled;
  on_end_ = std::move(on_end);
  usable_.clear();
  for (int64_t row = 0; row < scored.count(); ++row) {
    if (scored.Rejected(row)) continue;
    if (!of_means_ || WeightIn(scored, row) > 0) usable_.push_back(scored.first + row);
  }
  next_pair_ = 0;
  TakeTurns(
      scorer_.devices(), cancelled, [this] { return FindSweep(); },
      [this](const absl::Status& status) { status.ok() ? ScoreMore() : End(status); });
}

// The callback may destroy this object.
void Curves::End(const absl::Status& status) { std::exchange(on_end_, nullptr)(status); }

// Finds the values of one more sweep. Returns false once all have been found.
bool Curves::FindSweep() {
  const size_t next = sweeps_.size();
  if (next >= columns_.size() * (of_means_ && !usable_.empty() ? 1 : usable_.size())) return false;
  sweeps_.push_back(Sweep::Of(scorer_, columns_[next % columns_.size()], scored_->query.rows,
                              usable_[next / columns_.size()], of_means_));
  return true;
}

// Scores the next batch of changed rows, and so on until there are none.
void Curves::ScoreMore() {
  if (next_pair_ == usable_.size() * columns_.size()) return End(absl::OkStatus());
  const absl::Status status = UnlessOutOfMemory([&] {
    query_ = NextQuery();
    return scorer_.Accept(query_);
  });
  if (!status.ok()) return End(status);
  scorer_.Start(query_, {0, query_.rows.count, false, cancelled_},
                [this](const absl::StatusOr<ScoredRows>& answers) {
                  if (!answers.ok()) return End(answers.status());
                  AddUp(*answers);
                  ScoreMore();
                });
}

Query Curves::NextQuery() {
  const Rows& rows = scored_->query.rows;
  const int64_t row_bytes = 8 * (scorer_.schema().size() + 3 * scorer_.model().plan().outputs());
  const int64_t most = kSweepingBytes / row_bytes + 1;
  Variants variants(scorer_.schema(), rows);
  runs_.clear();
  while (next_pair_ < usable_.size() * columns_.size() && variants.count() < most) {
    const size_t index = of_means_ ? next_pair_ % columns_.size() : next_pair_;
    const Sweep& sweep = sweeps_[index];
    const int64_t row = usable_[next_pair_ / columns_.size()];
    const int64_t first = variants.count();
    const int64_t count = std::min(std::ssize(sweep.values) - next_value_, most - first);
    const double weight = of_means_ ? WeightIn(*scored_, row - scored_->first) : 1;
    runs_.push_back({index, weight, next_value_, count});
    variants.Repeat(row, count);
    for (int64_t i = 0; i < count; ++i) {
      variants.Set(first + i, *sweep.column, sweep.values[next_value_++]);
    }
    if (next_value_ < std::ssize(sweep.values)) continue;
    next_value_ = 0;
    ++next_pair_;
  }
  return std::move(variants).ToQuery();
}

void Curves::AddUp(const ScoredRows& answers) {
  int64_t variant = 0;
  for (const auto& [index, weight, first, count] : runs_) {
    Sweep& sweep = sweeps_[index];
    if (first == 0) sweep.weight += weight;
    for (int64_t value = first; value < first + count; ++value, ++variant) {
      double* sum = &sweep.sums[value * (scorer_.outputs() + 1)];
      for (const double prediction : answers.Predictions(variant)) *sum++ += weight * prediction;
      if (!answers.scores.empty()) *sum += weight * answers.scores[variant];
      if (!answers.classes.empty()) sweep.classes[value] = answers.classes[variant];
    }
  }
}

}  // namespace understory::what_if
