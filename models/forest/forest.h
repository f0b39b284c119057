// The common representation of a tree ensemble, whichever library trained it. For output o:
//
//   margin[o] = intercepts[o] + sum over the trees that cover o of Weight(tree, o) * leaf value
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "models/forest/link.h"
#include "models/forest/reading.h"

namespace understory {

inline constexpr int64_t kMaxNodes = 1 << 27;
inline constexpr int64_t kMaxFeatures = 1 << 22;
inline constexpr int64_t kMaxOutputs = 1 << 14;

struct Node {
  // A row goes left if its value passes the test.
  enum class Test : uint8_t { kLess, kLessOrEqual, kInSet };

  bool is_leaf() const { return left == -1; }

  int32_t left = -1;  // Indices into Tree::nodes; -1 in a leaf.
  int32_t right = -1;
  int32_t feature = 0;
  int32_t index = 0;  // A leaf's number, or a kInSet split's index into Tree::sets.
  double threshold = 0;
  double cover = 0;  // How much of the training data came through here.
  Test test = Test::kLess;
  bool missing_left = false;
  bool zero_is_missing = false;  // Zero goes where a missing value does.
};

// Its value is constant + sum(coefficient * feature), or the plain leaf value if a feature is NaN.
struct LinearLeaf {
  struct Term {
    int32_t feature = 0;
    double coefficient = 0;
  };

  double constant = 0;
  std::vector<Term> terms;
};

struct Tree {
  double value(const Node& leaf, int output) const {
    return values[static_cast<size_t>(leaf.index) * outputs + (output - first_output)];
  }

  // These return one child's share of the two children's cover, or 1/2 if both covers are zero.
  double LeftShare(const Node& split) const;
  double RightShare(const Node& split) const;

  std::vector<Node> nodes;     // The root is first. Nodes that it does not reach are ignored.
  std::vector<double> values;  // [leaf][output]
  std::vector<std::vector<uint32_t>> sets;
  std::vector<LinearLeaf> linear;  // Empty, or one for each leaf.
  int32_t first_output = 0;
  int32_t outputs = 1;  // More than one if the leaves are vectors.
  double weight = 1;
  std::optional<Reading> reading;  // In place of the forest's, where libraries are mixed.
};

struct ForestSpec {
  int64_t features = 0;
  std::vector<double> intercepts;  // One for each output.
  std::vector<Tree> trees;
  bool average = false;  // Each output is the mean of its trees rather than their sum.
  Reading reading;
  Link link;
  bool adds_base_margins = false;  // Otherwise a row's base margins replace the intercepts.
};

// A ForestSpec that is known to be well formed, with each category set sorted. Immutable.
class Forest {
 public:
  static absl::StatusOr<Forest> Create(ForestSpec spec);

  int features() const { return spec_.features; }
  int outputs() const { return spec_.intercepts.size(); }
  const std::vector<double>& intercepts() const { return spec_.intercepts; }
  // Returns, for each output, the amount that a row's base margin replaces.
  std::vector<double> ReplacedIntercepts() const {
    return spec_.adds_base_margins ? std::vector<double>(outputs()) : intercepts();
  }
  const std::vector<Tree>& trees() const { return spec_.trees; }
  const Reading& reading() const { return spec_.reading; }
  const Reading& ReadingOf(const Tree& tree) const {
    return tree.reading ? *tree.reading : spec_.reading;
  }
  const Link& link() const { return spec_.link; }
  int64_t splits() const { return splits_; }
  int depth() const { return depth_; }
  // The features that some split or linear leaf reads, in ascending order.
  const std::vector<uint32_t>& used_features() const { return used_features_; }

  // The tree's own weight, with averaging folded in.
  double Weight(const Tree& tree, int output) const { return tree.weight / divisors_[output]; }

  // The scale against which rounding errors are measured: the intercept's magnitude plus each
  // tree's largest weighted leaf, for the output where that sum is greatest.
  double scale() const { return scale_; }

  // Gives up the spec, so that another forest can be made from it without a copy.
  ForestSpec Release() && { return std::move(spec_); }

 private:
  ForestSpec spec_;
  std::vector<int64_t> divisors_;
  std::vector<uint32_t> used_features_;
  int64_t splits_ = 0;
  int depth_ = 0;
  double scale_ = 0;
};

}  // namespace understory
