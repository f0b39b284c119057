#include "kernels/plan/plan.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "kernels/plan/symmetric.h"
#include "kernels/plan/tree_compiler.h"
#include "models/base/status.h"

namespace understory {
namespace {

// Short slices keep float32 sums accurate and give a GPU more to do at once. But a slice costs an
// accumulator for every player it tests, so it grows until it has several splits for each of them.
constexpr size_t kFewestSliceSplits = 256;
constexpr size_t kMostSliceSplits = 4096;
constexpr size_t kSplitsPerAccumulator = 16;

constexpr int64_t kMaxContributions = 1 << 26;

template <typename Visit>
void ForEachNode(const Tree& tree, const Node& node, const Visit& visit) {
  visit(node);
  if (node.is_leaf()) return;
  ForEachNode(tree, tree.nodes[node.left], visit);
  ForEachNode(tree, tree.nodes[node.right], visit);
}

// The trees that need running, grouped by their outputs and by whether they get answers. A lone
// leaf joins the constants instead.
std::vector<const Tree*> OrderTrees(const Forest& forest, std::vector<double>& constants) {
  std::vector<const Tree*> trees;
  for (const Tree& tree : forest.trees()) {
    if (!tree.nodes[0].is_leaf() || !tree.linear.empty()) {
      trees.push_back(&tree);
      continue;
    }
    for (int output = tree.first_output; output < tree.first_output + tree.outputs; ++output) {
      constants[output] += forest.Weight(tree, output) * tree.value(tree.nodes[0], output);
    }
  }
  std::ranges::stable_partition(trees, [](const Tree* tree) { return GetsAnswers(*tree); });
  std::ranges::stable_sort(
      trees, {}, [](const Tree* tree) { return std::pair(tree->first_output, tree->outputs); });
  return trees;
}

// Cuts the trees into slices as they are compiled, and notes where each partial sum belongs.
class Slicer {
 public:
  explicit Slicer(Plan& plan) : plan_(plan) {}

  uint32_t AccumulatorOf(uint32_t player) {
    return accumulators_.emplace(player, accumulators_.size()).first->second;
  }

  // Ends the open slice if it should not take `next`, which is null after the last tree.
  void Before(const Tree* next) {
    if (first_tree_ == plan_.trees.size()) return;
    const FlatTree& first = plan_.trees[first_tree_];
    const size_t wanted = first.has_answers()
                              ? kMostSliceSplits
                              : std::clamp(kSplitsPerAccumulator * accumulators_.size(),
                                           kFewestSliceSplits, kMostSliceSplits);
    if (next != nullptr && std::cmp_equal(next->first_output, first.first_output) &&
        std::cmp_equal(next->outputs, first.outputs) && GetsAnswers(*next) == first.has_answers() &&
        plan_.splits.size() - first.first_split < wanted) {
      return;
    }
    for (uint32_t i = 0; i < first.outputs; ++i) AddSlice(first.first_output + i);
    first_tree_ = plan_.trees.size();
    accumulators_.clear();
  }

 private:
  void AddSlice(uint32_t output) {
    const auto first_partial = static_cast<uint32_t>(plan_.partials());
    plan_.slices.push_back({static_cast<uint32_t>(first_tree_),
                            static_cast<uint32_t>(plan_.trees.size() - first_tree_), output,
                            first_partial, static_cast<uint32_t>(accumulators_.size())});
    plan_.partial_players.resize(first_partial + accumulators_.size());
    for (const auto& [player, accumulator] : accumulators_) {
      plan_.partial_players[first_partial + accumulator] = player;
    }
  }

  Plan& plan_;
  size_t first_tree_ = 0;
  absl::flat_hash_map<uint32_t, uint32_t> accumulators_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Plan>> Plan::Compile(const Model& model) {
  const Forest& forest = model.forest;
  const Program& program = model.program;
  const std::vector<uint32_t>& used = forest.used_features();
  Plan plan{.program = program,
            .transforming = program.SelectAll(),
            .scoring = program.Select(used),
            .reading = forest.reading(),
            .depth = forest.depth(),
            .intercepts = forest.ReplacedIntercepts(),
            .constants = forest.intercepts(),
            .link = forest.link(),
            .scale = forest.scale(),
            .unexplainable = model.facts.unexplainable};
  if (plan.outputs() * std::max(std::ssize(program.contributors()), std::ssize(program.players())) >
      kMaxContributions) {
    plan.unexplainable =
        absl::StrCat("one row would have more than ", kMaxContributions, " contributions");
  }
  std::vector<uint32_t> inputs(forest.features());
  for (size_t i = 0; i < used.size(); ++i) inputs[used[i]] = plan.scoring.results[i];

  const std::vector<const Tree*> trees = OrderTrees(forest, plan.constants);
  Binner binner;
  for (const Tree* tree : trees) {
    ForEachNode(*tree, tree->nodes[0], [&](const Node& node) {
      if (node.is_leaf()) return;
      binner.Add(*tree, node, inputs[node.feature], program.features()[node.feature].column,
                 forest.ReadingOf(*tree));
    });
  }
  ASSIGN_OR_RETURN(plan.binning, binner.Build());

  plan.baseline = plan.constants;
  plan.splits.reserve(forest.splits());
  plan.answers.reserve(CountAnswers(trees) + kAnswerPadding);
  TreeCompiler compiler(model, binner, inputs, plan);
  Slicer slicer(plan);
  for (const Tree* tree : trees) {
    slicer.Before(tree);
    compiler.Add(*tree, [&](uint32_t player) { return slicer.AccumulatorOf(player); });
  }
  slicer.Before(nullptr);
  plan.layout = std::make_shared<ContributionLayout>(ContributionLayout::Compile(plan, {}));
  plan.values.shrink_to_fit();
  plan.curves.shrink_to_fit();
  plan.answers.resize(plan.answers.size() + kAnswerPadding);
  plan.shap_values.assign(plan.values.begin(), plan.values.end());
  return std::make_shared<const Plan>(std::move(plan));
}

std::shared_ptr<const Plan> Plan::Compile(const Program& program) {
  return std::make_shared<const Plan>(Plan{.program = program,
                                           .transforming = program.SelectAll(),
                                           .scoring = program.Select({}),
                                           .layout = std::make_shared<ContributionLayout>(),
                                           .unexplainable = "it has no trees"});
}

int64_t Plan::Bytes() const {
  return BytesOf(program.lookup_entries(), program.lookup_keys(), transforming.steps,
                 transforming.operands, transforming.results, scoring.steps, scoring.operands,
                 binning.axes, binning.cuts, binning.slots, binning.tables, trees, splits, values,
                 shap_values, linear_leaves, linear_terms, curves, weights, answers, slices,
                 partial_players, layout->sums.cell_sums, layout->sums.terms, intercepts,
                 constants);
}

}  // namespace understory
