// A Plan is a model compiled to flat arrays. It holds everything that can be worked out before a
// row arrives, and the CPU and the GPU both run it.
//
// - The encode stage runs its preprocessing steps (step.h) and converts the features to bins
//   (bins.h).
// - The score stage tests those bins in its trees (trees.h).
// - The finish stage applies the link, and sums contributions as its layout says
//   (contribution_layout.h).
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/plan/binner.h"
#include "kernels/plan/contribution_layout.h"
#include "kernels/plan/task.h"
#include "kernels/plan/trees.h"
#include "models/model.h"

namespace understory {

template <typename... Arrays>
int64_t BytesOf(const Arrays&... arrays) {
  return (... + (arrays.size() * sizeof(arrays[0])));
}

// Pass this to a View method to get pointers to the arrays in host memory.
inline constexpr auto kInPlace = [](const auto& array) { return array.data(); };

// Immutable once compiled, and shared by the model's engines. It does not refer to the forest.
struct Plan {
  static absl::StatusOr<std::shared_ptr<const Plan>> Compile(const Model& model);
  // For preprocessing alone. It has no trees and no outputs, and is good only for Task::kTransform.
  static std::shared_ptr<const Plan> Compile(const Program& program);

  int64_t outputs() const { return intercepts.size(); }
  int64_t partials() const { return partial_players.size(); }
  // The most demanding task that the plan supports.
  Task FullestTask() const {
    if (outputs() == 0) return Task::kTransform;
    return unexplainable.empty() ? Task::kExplain : Task::kPredict;
  }
  bool HasAnswers(const Slice& slice) const { return trees[slice.first_tree].has_answers(); }
  const StepList& StepsFor(Task task) const {
    return task == Task::kTransform ? transforming : scoring;
  }
  // `place` gives the address at which the kernels will find an array.
  template <typename Place>
  TreesView View(const Place& place) const {
    return {place(trees),  place(splits),  place(values), place(shap_values),
            place(curves), place(weights), place(answers)};
  }

  // The memory that its arrays take.
  int64_t Bytes() const;

  // For the encode stage.
  Program program;
  StepList transforming;  // Makes every feature.
  StepList scoring;       // Makes only the features that the trees use.
  Binning binning;

  // For the score stage; see trees.h.
  std::vector<FlatTree> trees;
  std::vector<Split> splits;
  std::vector<double> values;      // Leaf values, for margins.
  std::vector<float> shap_values;  // Leaf values in float32, for contributions.
  std::vector<FlatLinearLeaf> linear_leaves;
  std::vector<LinearTerm> linear_terms;
  Reading reading;  // Of the features in linear terms.
  std::vector<Curve> curves;
  std::vector<Points> weights;
  std::vector<float> answers;  // Of symmetric trees, and then kAnswerPadding spare floats.
  std::vector<Slice> slices;   // Either all of a slice's trees have answers, or none has.
  std::vector<uint32_t> partial_players;  // The player of each of a row's partials.
  int depth = 0;

  // For the finish stage.
  std::shared_ptr<const ContributionLayout> layout;  // The default: dense, by contributor.
  std::vector<double> intercepts;                    // What a row's base margin replaces.
  std::vector<double> constants;                     // The intercepts plus all single-leaf trees.
  std::vector<double> baseline;                      // Each output's expected margin.
  Link link;

  double scale = 0;           // See Forest::scale.
  std::string unexplainable;  // If not empty, why Task::kExplain must not be asked for.
};

}  // namespace understory
