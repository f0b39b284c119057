// The final answers for a run of a query's rows. Every door writes its reply from these, and every
// observer sees them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/scoring/query.h"

namespace understory {

// A cell whose row was flagged or, if there is an error, rejected.
struct RowProblem {
  int64_t row = 0;  // Counted from the start of the stream.
  std::string column;
  Problem kind = Problem::kNone;
  std::string error;
  bool by_default = false;  // It is an unseen category, for which the owner set no rule.
};

// Why one row got its score. The pointers are into the model.
struct RowReasons {
  struct Reason {
    const Contributor* contributor = nullptr;
    double contribution = 0;                             // Positive toward the outcome.
    const v1::ReasonPolicy::Wording* wording = nullptr;  // Null if the owner gave none.
  };

  std::string outcome;
  absl::InlinedVector<Reason, 4> reasons;    // The strongest first.
  std::vector<const Contributor*> withheld;  // Excluded ones that would have been among them.
};

// What was asked about the groups of rows. The arrays are as in ResultBatch and Totals.
struct GroupResults {
  std::vector<uint32_t> sequence_starts;
  std::vector<uint32_t> subsequence_starts;
  std::vector<uint32_t> ranks;
  std::vector<double> weights;
  std::vector<double> margins;
  std::vector<double> baselines;
  std::vector<float> contributions;
};

// Rows count from the first of the run. What was not asked for is empty, so a transform has only
// features and problems. The answers of a rejected row are NaN. The query must outlive this.
struct ScoredRows {
  static constexpr uint32_t kNoClass = UINT32_MAX;

  // Takes an engine's results. A rejected row is an error, unless the query keeps going.
  static absl::StatusOr<ScoredRows> From(const Query& query, int64_t first, Results results);

  int64_t count() const { return std::ssize(results.faults); }
  bool Rejected(int64_t row) const { return results.faults[row] != kNoFault; }
  std::span<const double> Features(int64_t row) const {
    return Line(results.features.span(), row, shape.features);
  }
  std::span<const double> Margins(int64_t row) const {
    return Line(results.margins.span(), row, shape.outputs);
  }
  std::span<const double> Predictions(int64_t row) const {
    return Line(results.predictions.span(), row, shape.outputs);
  }
  std::span<const double> Baselines(int64_t row) const {
    return Line<double>(baselines, row, shape.outputs);
  }
  std::span<const float> Contributions(int64_t row, int64_t output) const {
    return Line(results.contributions.span(), row * shape.outputs + output, shape.contributors);
  }
  // One value for each of the cells of pair_plan().
  std::span<const float> PairCells(int64_t row) const {
    return Line(results.pairs.span(), row, shape.pairs);
  }
  // Visits the rejections and the flags, in the order of their rows.
  void ForEachProblem(absl::FunctionRef<void(const RowProblem&)> visit) const;
  const PairPlan& pair_plan() const { return *query.engines->explainer.pairs; }

  const Query& query;
  int64_t first = 0;  // Where the run starts among the query's rows.
  Shape shape;
  Results results;  // With the final predictions, and contributions in the unit asked for.
  std::vector<RowProblem> rejections;  // One for each rejected row, in order.
  std::vector<double> baselines;       // [row][output]
  std::vector<uint32_t> classes;       // [row], for a classifier.
  std::vector<double> scores;          // [row], if the model gives points.
  std::vector<RowReasons> reasons;     // [row]
  std::vector<double> feature_values;  // [row][entry of Grouping::valued]
  GroupResults groups;

 private:
  template <typename T>
  static std::span<const T> Line(std::span<const T> values, int64_t index, int64_t width) {
    return values.subspan(index * width, width);
  }
};

// Something that sees each answer before its caller does, such as the drift monitor.
class Observer {
 public:
  virtual ~Observer() = default;

  // It is called concurrently on the compute threads, so it must be quick.
  virtual void Observe(const ScoredRows& scored) = 0;
};

// The query must ask for reasons. A rejected row gets none, and has no outcome.
RowReasons ReasonsFor(const CompiledModel& model, const ScoredRows& scored, int64_t row);

// The query must ask for an explanation.
absl::StatusOr<std::vector<double>> FeatureValuesFor(const ScoredRows& scored);

// One of the cells behind a reason, as the caller sent it. `row` counts within the query.
google::protobuf::Value CellAsSent(const Query& query, int64_t row, uint32_t column);

}  // namespace understory
