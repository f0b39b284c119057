// Adds up how two versions' answers to the same rows differ.
//
// Against one background, each version's contributions add up to its answer less its baseline. So
// their differences, matched by name, add up to the change in the answer less that in the baseline.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/scoring/summary.h"

namespace understory {

// For one thread at a time. It refers to the models, which must have the same outputs and classes.
class Comparison {
 public:
  using ChangedRows = google::protobuf::RepeatedPtrField<v1::ChangedRow>;

  // The settings are both null if there are no explanations. For `memory`, see ByGroup.
  Comparison(const CompiledModel& before, const ExplainSettings* before_settings,
             const CompiledModel& after, const ExplainSettings* after_settings,
             std::shared_ptr<Budget> memory);

  // Lists the rows whose decisions differ.
  absl::Status Add(const ScoredRows& before, const ScoredRows& after, ChangedRows& changed);

  void Finish(v1::Comparison& all, google::protobuf::RepeatedPtrField<v1::Comparison>& groups) &&;

 private:
  struct Tally {
    v1::Comparison counts;
    double weight = 0;
    std::map<std::pair<uint32_t, uint32_t>, int64_t> moves;
    QualityTally before, after;
    WeightedSums differences;  // [output][name], and then the baselines.
  };

  std::vector<double> DifferencesOf(const ScoredRows& before, const ScoredRows& after,
                                    int64_t row) const;
  v1::ChangedRow Describe(const ScoredRows& before, const ScoredRows& after, int64_t row,
                          const std::vector<double>& differences) const;
  v1::Comparison Finish(Tally tally) const;

  const CompiledModel& before_;
  const CompiledModel& after_;
  std::vector<std::string>
      names_;                   // The first version's contributors, and then the second's others.
  std::vector<size_t> places_;  // Where each of the second's is among those.
  ByGroup<Tally, 2> tallies_;
};

// Between two versions' predictions for one row.
double LargestDifference(std::span<const double> first, std::span<const double> second);

}  // namespace understory
