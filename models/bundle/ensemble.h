// Joins several models into one Model, so that they share one preprocessing and one pass.
//
// Where the result is a weighted sum of their margins, the weights go into the trees and nothing
// more is needed. Otherwise each member's trees get outputs of their own, side by side, and an
// Ensemble combines those afterwards:
//
//   the trees' outputs:   [ member 1 | member 2 | member 3 ]
//                              each one's link and calibration
//   the margins:          intercepts + the weighted sum of the results
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "models/bundle/output_stage.h"

namespace understory {

struct BundleFiles;

// What the trees gave for one row. The last two are empty if there is no explanation.
struct TreeSums {
  // Copies some of the outputs.
  Attributed Take(size_t first, size_t count) const;

  std::span<const double> margins;
  std::span<const double> baselines;
  std::span<const float> contributions;  // [output][contributor]
};

// Immutable, so safe to share between threads.
struct Ensemble {
  struct Member {
    size_t first_output = 0;  // Among the trees' outputs, from the ensemble's first.
    std::shared_ptr<const Ensemble> ensemble;  // Null if its margins are sums of trees.
    OutputStage output;
    v1::OutputStage::Input input = v1::OutputStage::INPUT_PREDICTION;
    std::vector<double> weights;  // See Attributed::Add.
  };

  Attributed Margins(const TreeSums& sums, size_t first_output = 0) const;
  // Bounds on the margins, from bounds on the trees' sums.
  Intervals Margins(std::span<const Interval> sums) const;

  std::vector<Member> members;
  std::vector<double> intercepts;
};

struct Joined {
  Model model;
  std::shared_ptr<const Ensemble> ensemble;  // Null if the forest's margins are the model's.
  Link link;
};

// Reads the members' files. `program` is the bundle's preprocessing.
absl::StatusOr<Joined> JoinMembers(const v1::Ensemble& message, Program program,
                                   const BundleFiles& files, int64_t feature_memory);

// Runs a model file's own program after `program`, of which it takes the features `inputs`. Fails
// unless it can. Returns where each of its features now is.
absl::StatusOr<std::vector<uint32_t>> Connect(const Program& own, std::span<const uint32_t> inputs,
                                              Program& program);

}  // namespace understory
