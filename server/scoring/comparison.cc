#include "server/scoring/comparison.h"

#include <algorithm>
#include <numeric>

#include "absl/container/flat_hash_map.h"

namespace understory {
namespace {

constexpr int kMostCauses = 3;

double MeanSizeOf(const v1::Comparison::Column& column) {
  return std::accumulate(column.mean_absolute().begin(), column.mean_absolute().end(), 0.0);
}

}  // namespace

Comparison::Comparison(const CompiledModel& before, const ExplainSettings* before_settings,
                       const CompiledModel& after, const ExplainSettings* after_settings,
                       std::shared_ptr<Budget> memory)
    : before_(before), after_(after), tallies_(std::move(memory)) {
  if (before_settings == nullptr) return;
  absl::flat_hash_map<std::string, size_t> places;
  for (const ExplainSettings* settings : {before_settings, after_settings}) {
    places_.clear();
    for (int64_t i = 0; std::cmp_less(i, settings->layout->width); ++i) {
      const auto [found, is_new] = places.emplace(settings->ContributorAt(i).name, names_.size());
      if (is_new) names_.push_back(found->first);
      places_.push_back(found->second);
    }
  }
}

std::vector<double> Comparison::DifferencesOf(const ScoredRows& before, const ScoredRows& after,
                                              int64_t row) const {
  const int64_t outputs = names_.empty() ? 0 : before_.outputs();
  std::vector<double> differences(outputs * (names_.size() + 1));
  for (int64_t output = 0; output < outputs; ++output) {
    double* own = &differences[output * names_.size()];
    const std::span<const float> old = before.Contributions(row, output);
    for (size_t i = 0; i < old.size(); ++i) own[i] -= old[i];
    for (size_t i = 0; i < places_.size(); ++i) {
      own[places_[i]] += after.Contributions(row, output)[i];
    }
    differences[outputs * names_.size() + output] =
        after.Baselines(row)[output] - before.Baselines(row)[output];
  }
  return differences;
}

v1::ChangedRow Comparison::Describe(const ScoredRows& before, const ScoredRows& after, int64_t row,
                                    const std::vector<double>& differences) const {
  v1::ChangedRow changed;
  const uint32_t from = before.classes[row], to = after.classes[row];
  changed.set_row(before.query.first_row + before.first + row);
  changed.set_before(before_.facts.classes[from]);
  changed.set_after(before_.facts.classes[to]);
  for (const double each : before.Predictions(row)) changed.add_prediction_before(each);
  for (const double each : after.Predictions(row)) changed.add_prediction_after(each);
  std::vector<std::pair<double, size_t>> causes;
  const size_t width = names_.size();
  for (size_t i = 0; i < width; ++i) {
    // A binary classifier's one output belongs to its second class.
    const bool falls = (to == 0) != after.query.explain->falls;
    const double toward = before_.outputs() == 1
                              ? (falls ? -differences[i] : differences[i])
                              : differences[to * width + i] - differences[from * width + i];
    if (toward > 0) causes.emplace_back(-toward, i);
  }
  std::ranges::sort(causes);
  for (const auto& [away, name] : causes) {
    if (changed.causes_size() == kMostCauses) break;
    v1::ChangedRow::Cause& cause = *changed.add_causes();
    cause.set_name(names_[name]);
    cause.set_difference(-away);
  }
  return changed;
}

absl::Status Comparison::Add(const ScoredRows& before, const ScoredRows& after,
                             ChangedRows& changed) {
  return tallies_.AddRows(before, [&](Tally& tally, int64_t row, bool keeps_points) {
    v1::Comparison& counts = tally.counts;
    counts.set_rejected_before(counts.rejected_before() + before.Rejected(row));
    counts.set_rejected_after(counts.rejected_after() + after.Rejected(row));
    if (before.Rejected(row) || after.Rejected(row)) return;
    counts.set_rows(counts.rows() + 1);
    const std::vector<double> differences = DifferencesOf(before, after, row);
    if (!before.classes.empty() && before.classes[row] != after.classes[row]) {
      counts.set_decisions_changed(counts.decisions_changed() + 1);
      ++tally.moves[{before.classes[row], after.classes[row]}];
      if (&tally == &tallies_.all) changed.Add(Describe(before, after, row, differences));
    }
    const double size = LargestDifference(before.Predictions(row), after.Predictions(row));
    counts.set_largest_difference(std::max(counts.largest_difference(), size));
    const double weight = WeightIn(before, row);
    if (weight == 0) return;
    tally.weight += weight;
    counts.set_mean_absolute_difference(counts.mean_absolute_difference() + weight * size);
    tally.differences.Add(differences, weight);
    tally.before.Add(before, row, weight, keeps_points);
    tally.after.Add(after, row, weight, keeps_points);
  });
}

v1::Comparison Comparison::Finish(Tally tally) const {
  v1::Comparison comparison = std::move(tally.counts);
  for (const auto& [classes, rows] : tally.moves) {
    v1::Comparison::Move& move = *comparison.add_moves();
    move.set_before(before_.facts.classes[classes.first]);
    move.set_after(before_.facts.classes[classes.second]);
    move.set_rows(rows);
  }
  std::ranges::stable_sort(*comparison.mutable_moves(), std::greater(),
                           &v1::Comparison::Move::rows);
  if (tally.weight == 0) return comparison;
  comparison.set_mean_absolute_difference(comparison.mean_absolute_difference() / tally.weight);
  *comparison.mutable_before() = std::move(tally.before).Finish(before_);
  *comparison.mutable_after() = std::move(tally.after).Finish(after_);
  const auto& [plain, absolute] = tally.differences;
  const size_t cells = before_.outputs() * names_.size();
  for (size_t i = 0; i < names_.size(); ++i) {
    v1::Comparison::Column& column = *comparison.add_columns();
    column.set_name(names_[i]);
    for (size_t at = i; at < cells; at += names_.size()) {
      column.add_mean(plain[at] / tally.weight);
      column.add_mean_absolute(absolute[at] / tally.weight);
    }
  }
  std::ranges::stable_sort(*comparison.mutable_columns(), std::greater(), MeanSizeOf);
  for (size_t at = cells; at < plain.size(); ++at) {
    comparison.add_baseline_difference(plain[at] / tally.weight);
  }
  return comparison;
}

void Comparison::Finish(v1::Comparison& all,
                        google::protobuf::RepeatedPtrField<v1::Comparison>& groups) && {
  all = Finish(std::move(tallies_.all));
  for (auto& [name, tally] : tallies_.groups) {
    groups.Add(Finish(std::move(tally)));
    groups.rbegin()->set_group(name);
  }
}

double LargestDifference(std::span<const double> first, std::span<const double> second) {
  double largest = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    largest = std::fmax(largest, std::abs(first[i] - second[i]));
  }
  return largest;
}

}  // namespace understory
