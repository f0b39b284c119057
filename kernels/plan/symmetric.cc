#include "kernels/plan/symmetric.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace understory {
namespace {

constexpr int kMostAnswers = 1 << kMostAnsweredLevels;

float MulAdd(float a, float b, float c) { return a * b + c; }
float Min(float a, float b) { return std::min(a, b); }
float Max(float a, float b) { return std::max(a, b); }

#define SHAP_STEP inline
#include "kernels/plan/shap_step.inc"
#undef SHAP_STEP

auto TestOf(const Node& split) {
  return std::tuple(split.feature, split.test, split.threshold, split.missing_left,
                    split.zero_is_missing, split.test == Node::Test::kInSet ? split.index : 0);
}

// Whether every path down from `node` makes the same tests as the leftmost path down from `like`.
bool MatchesLeftmostPath(const Tree& tree, const Node& node, const Node& like) {
  if (node.is_leaf() || like.is_leaf()) return node.is_leaf() == like.is_leaf();
  return TestOf(node) == TestOf(like) &&
         MatchesLeftmostPath(tree, tree.nodes[node.left], tree.nodes[like.left]) &&
         MatchesLeftmostPath(tree, tree.nodes[node.right], tree.nodes[like.left]);
}

// Explains one row from each leaf, all at once, at one quadrature point after another.
class LeafRows {
 public:
  LeafRows(const Plan& plan, const FlatTree& tree)
      : plan_(plan), tree_(tree), rows_(static_cast<int>(tree.leaves())) {
    ways_[0].fill(kGoesLight);
    for (uint32_t level = 1; level <= tree.symmetric_levels; ++level) {
      for (int row = 0; row < rows_; ++row) {
        outcomes_[level][row] = (row >> (tree.symmetric_levels - level) & 1) != 0 ? 1 : -1;
      }
    }
  }

  void Explain(uint32_t output, float* answers) {
    values_ = &plan_.values[tree_.FirstValue(output)];
    for (Column& sums : sums_) std::fill_n(sums.begin(), rows_, 0.0f);
    Cell root;
    for (uint32_t q = 0; q < tree_.points; ++q) {
      std::fill_n(root[q].begin(), rows_, plan_.weights[tree_.first_weights].at[q]);
    }
    Visit(0, root);
    for (int row = 0; row < rows_; ++row, answers += tree_.symmetric_levels) {
      for (uint32_t i = 0; i < tree_.symmetric_levels; ++i) answers[i] = sums_[i + 1][row];
    }
  }

 private:
  using Column = std::array<float, kMostAnswers>;
  using Cell = std::array<Column, kPassPoints>;
  static_assert(kMostAnsweredLevels <= 2 * kPassPoints);

  // Takes the chances of reaching the node, and replaces them with its expected values.
  void Visit(int32_t node, Cell& cell) {
    const int rows = rows_;
    if (node < 0) {
      for (uint32_t q = 0; q < tree_.points; ++q) {
        std::fill_n(cell[q].begin(), rows, static_cast<float>(values_[~node]));
      }
      return;
    }
    const Split split = plan_.splits[tree_.first_split + node];
    const Curve curve = plan_.curves[split.curve];
    const int level = split.depth() + 1;
    Column surprises;
    for (int row = 0; row < rows; ++row) {
      const float way = outcomes_[level][row] * split.way_if_true;
      ways_[level][row] = ways_[split.above_level][row] == split.above_way ? way : 0;
      surprises[row] = Surprise(ways_[level][row], -split.share, 1 - split.share);
    }
    Cell light;
    Cell heavy;
    for (uint32_t q = 0; q < tree_.points && split.light() >= 0; ++q) {
      for (int row = 0; row < rows; ++row) {
        Descend(cell[q][row], Chance(split.share, curve.tau.at[q], surprises[row]), light[q][row],
                heavy[q][row]);
      }
    }
    Visit(split.light(), light);
    Visit(split.heavy(), heavy);
    for (uint32_t q = 0; q < tree_.points; ++q) {
      for (int row = 0; row < rows; ++row) {
        float slope = 0;
        cell[q][row] = Ascend(cell[q][row], Chance(split.share, curve.tau.at[q], surprises[row]),
                              curve.dtau.at[q], light[q][row], heavy[q][row], slope);
        sums_[level][row] += slope * surprises[row];
      }
    }
  }

  const Plan& plan_;
  const FlatTree& tree_;
  const int rows_;
  const double* values_ = nullptr;
  // By level.
  std::array<Column, kMostAnsweredLevels + 1> outcomes_;  // 1 for true, and -1 for false.
  std::array<Column, kMostAnsweredLevels + 1> ways_;
  std::array<Column, kMostAnsweredLevels + 1> sums_;
};

}  // namespace

int SymmetricLevels(const Tree& tree) {
  if (!tree.linear.empty() || !MatchesLeftmostPath(tree, tree.nodes[0], tree.nodes[0])) return 0;
  int levels = 0;
  for (int32_t node = 0; !tree.nodes[node].is_leaf(); node = tree.nodes[node].left) ++levels;
  return levels <= 16 ? levels : 0;
}

bool GetsAnswers(const Tree& tree) {
  const int levels = SymmetricLevels(tree);
  // Answers take 4^levels steps for each output, and reading a tree 2^levels.
  return levels > 0 && int64_t{tree.outputs} << 2 * levels <= kMostAnswers * kMostAnswers;
}

size_t CountAnswers(std::span<const Tree* const> trees) {
  size_t count = 0;
  for (const Tree* tree : trees) {
    const size_t levels = GetsAnswers(*tree) ? SymmetricLevels(*tree) : 0;
    count += tree->outputs * levels << levels;
  }
  return count;
}

void AddAnswers(FlatTree& tree, Plan& plan) {
  tree.first_answer = std::ssize(plan.answers);
  plan.answers.resize(tree.FirstAnswer(tree.first_output + tree.outputs));
  LeafRows rows(plan, tree);
  for (uint32_t output = tree.first_output; output < tree.first_output + tree.outputs; ++output) {
    rows.Explain(output, &plan.answers[tree.FirstAnswer(output)]);
  }
}

}  // namespace understory
