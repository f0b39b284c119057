// Everything about a model that can be worked out before a row arrives, as flat arrays.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/plan/binner.h"
#include "kernels/plan/task.h"
#include "kernels/plan/trees.h"
#include "models/model.h"

namespace understory {

// Immutable once compiled, and shared by the model's engines. It does not refer to the forest.
struct Plan {
  static absl::StatusOr<std::shared_ptr<const Plan>> Compile(const Model& model);

  int64_t outputs() const { return intercepts.size(); }
  Shape shape(Work work = {}) const {
    return {work.sparse ? std::ssize(credited_columns) : program.schema().size(),
            std::ssize(program.features()), outputs(), std::ssize(scoring.flagged)};
  }
  const StepList& StepsFor(Task task) const {
    return task == Task::kTransform ? transforming : scoring;
  }
  // The memory that its arrays take.
  int64_t Bytes() const;

  // Encode.
  Program program;
  StepList transforming;  // Makes every feature.
  StepList scoring;       // Makes those that the trees use.
  Reading reading;
  Binning binning;

  // Score.
  std::vector<FlatTree> trees;
  std::vector<Split> splits;
  std::vector<double> values;      // For margins.
  std::vector<float> shap_values;  // The same, for contributions.
  std::vector<FlatLinearLeaf> linear_leaves;
  std::vector<LinearTerm> linear_terms;
  std::vector<Curve> curves;
  std::vector<Points> weights;
  std::vector<Slice> slices;
  int64_t partials = 0;  // How many partial sums a row has.
  int depth = 0;

  // Finish.
  std::vector<Credit> credits;
  std::vector<CreditTerm> credit_terms;
  std::vector<uint32_t> credited_columns;  // Those that have a credit, rising.
  std::vector<double> intercepts;          // What a row's base margin replaces.
  std::vector<double> constants;           // The intercepts, and the trees that are a lone leaf.
  std::vector<double> baseline;            // Each output's expected margin.
  Link link;

  double scale = 0;           // See Forest::scale.
  std::string unexplainable;  // If not empty, why Task::kExplain must not be asked for.
};

}  // namespace understory
