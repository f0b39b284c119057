// How rows are to be explained: a caller's options, checked against the model and merged with the
// defaults and with the owner's policy for reasons.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "server/scoring/compiled_model.h"

namespace understory {

// It points into its model, which must outlive it.
struct ExplainSettings {
  struct Pairs {
    bool taylor = false;
    int64_t top = 0;  // 0 for the whole matrix.
    std::vector<uint32_t> outputs;
  };

  struct Reasons {
    int64_t count = 0;
    // A class, or a regression's output. If it is unset, each row's predicted class.
    std::optional<uint32_t> outcome;
    bool away = false;
    double min_size = 0;
    std::vector<bool> excluded;  // By contributor.
    int64_t excluded_count = 0;
  };

  // `pairs` and `reasons` are null unless they were asked for. It is quick, and looks at no rows.
  static absl::StatusOr<ExplainSettings> Resolve(const CompiledModel& model,
                                                 const v1::ExplainOptions& options,
                                                 const v1::PairOptions* pairs,
                                                 const v1::ReasonOptions* reasons);

  bool in_factors() const { return options.unit() == v1::UNIT_FACTOR; }
  const Contributor& ContributorAt(uint32_t place) const {
    return grouping->contributors()[layout->ContributorAt(place)];
  }

  v1::ExplainOptions options;  // With the defaults filled in, and without rows.
  const Grouping* grouping = nullptr;
  std::shared_ptr<const ContributionLayout> layout;
  int64_t background_rows = 0;                 // After sampling; 0 for the path method.
  std::shared_ptr<const Background> resident;  // Set if the background is a bundle's, unsampled.
  // The kernels explain in `unit`. If `carried`, the scorer takes that through the output stage.
  // Last comes `scale`, and then for factors the exponential.
  Unit unit = Unit::kMargin;
  bool carried = false;
  OutputStage::PointScale scale = {0, 1};
  bool rescaled = false;  // See ExplainResponse.rescaled.
  bool falls = false;     // What is explained falls as the prediction rises, as points may.
  std::optional<Pairs> pairs;
  std::optional<Reasons> reasons;
};

// The unit of a request that names none.
inline v1::Unit UsualUnit(const CompiledModel& model) {
  return model.ensemble != nullptr ? v1::UNIT_PREDICTION : v1::UNIT_MARGIN;
}

// Fails if no request could meet the model's policy for reasons.
absl::Status CheckReasonPolicy(const CompiledModel& model);

}  // namespace understory
