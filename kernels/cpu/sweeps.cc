#include "kernels/cpu/sweeps.h"

#include <algorithm>
#include <span>
#include <tuple>

#include "absl/container/flat_hash_map.h"

namespace understory::cpu {
namespace {

// A sweep takes no more trees once it has this many tests or splits, and a group this many sets.
constexpr size_t kEnoughTests = 1024;
constexpr size_t kEnoughSplits = 1 << 15;
constexpr uint32_t kEnoughSets = 256;
// Of a tree with more than twice as many splits, only this many are swept.
constexpr uint32_t kTopSplits = 512;
static_assert(kTopSplits >= kEnoughSets && 8 * (kEnoughTests + 6 * kTopSplits) <= UINT16_MAX);

// Cycles, as measured on Zen 3 and Zen 5.
constexpr int64_t kStepCycles = 5;
constexpr int64_t kTestCycles = 8;
constexpr int64_t kWalkedLevelCycles = 6;  // For one row.

bool IsLarge(const FlatTree& tree) {
  return tree.symmetric_levels == 0 && tree.splits > 2 * kTopSplits;
}

// For each split, whether it is among the kTopSplits that have the most cover.
std::vector<bool> ChooseTop(std::span<const Split> splits) {
  std::vector<std::pair<float, int32_t>> ranked(splits.size(), {-1, 0});  // Parents win ties.
  for (size_t i = 0; i < splits.size(); ++i) {
    const Split& split = splits[i];
    const float reach = ranked[i].first;
    if (split.light() >= 0) ranked[split.light()] = {reach * split.share, split.light()};
    if (split.heavy() >= 0) ranked[split.heavy()] = {reach * (1 - split.share), split.heavy()};
  }
  std::ranges::nth_element(ranked, ranked.begin() + kTopSplits);
  std::vector<bool> chosen(splits.size());
  for (const auto& [reach, split] : std::span(ranked).first(kTopSplits)) chosen[split] = true;
  return chosen;
}

class SweepBuilder {
 public:
  SweepBuilder(const Plan& plan, Sweeps& made) : plan_(plan), made_(made) {}

  // Makes a sweep of the trees from `first` on, and returns how many it took.
  uint32_t Add(uint32_t first) {
    Sweep sweep{.first_tree = first,
                .first_test = static_cast<uint32_t>(made_.tests.size()),
                .first_group = static_cast<uint32_t>(made_.groups.size()),
                .first_step = static_cast<uint32_t>(made_.steps.size())};
    tests_.clear();
    splits_seen_ = 0;
    levels_ = 1;
    for (std::span left = std::span(plan_.trees).subspan(first); sweep.trees < left.size() &&
                                                                 tests_.size() < kEnoughTests &&
                                                                 splits_seen_ < kEnoughSplits;) {
      sweep.trees += AddGroup(left.subspan(sweep.trees));
    }
    sweep.tests = tests_.size();
    const int64_t steps = std::ssize(made_.steps) - sweep.first_step;
    sweep.fewest_rows = static_cast<int>((kStepCycles * steps + kTestCycles * sweep.tests) /
                                         (kWalkedLevelCycles * levels_));
    made_.sweeps.push_back(sweep);
    return sweep.trees;
  }

 private:
  struct Placed {
    uint32_t order;
    SweepStep step;
  };

  static uint16_t Times8(size_t index) { return static_cast<uint16_t>(8 * index); }

  // Makes a group of the first few trees, and returns how many.
  uint32_t AddGroup(std::span<const FlatTree> trees) {
    const auto kind_of = [](const FlatTree& tree) {
      return std::tuple(tree.first_output, tree.outputs, tree.first_linear, IsLarge(tree));
    };
    SweepGroup group{.first_exit = IsLarge(trees[0]) ? std::ssize(made_.exits) : -1};
    first_set_ = Sweeps::kFirstOfTrees;
    placed_.clear();
    for (const FlatTree& tree : trees.first(std::min<size_t>(trees.size(), kGroupTrees))) {
      if (first_set_ >= kEnoughSets || kind_of(tree) != kind_of(trees[0])) break;
      ++group.trees;
      splits_seen_ += tree.splits;
      if (tree.symmetric_levels == 0) AddTree(tree);
    }
    std::ranges::stable_sort(placed_, {}, &Placed::order);
    for (const Placed& each : placed_) made_.steps.push_back(each.step);
    group.steps = placed_.size();
    made_.groups.push_back(group);
    made_.most_sets = std::max(made_.most_sets, first_set_);
    made_.most_tests = std::max<uint32_t>(made_.most_tests, tests_.size());
    return group.trees;
  }

  void AddTree(const FlatTree& tree) {
    splits_ = std::span(plan_.splits).subspan(tree.first_split, tree.splits);
    chosen_ = IsLarge(tree) ? ChooseTop(splits_) : std::vector<bool>(tree.splits, true);
    exits_.clear();
    sets_.resize(tree.splits);
    const int32_t root = tree.splits == 0 ? ~0 : 0;
    levels_ += NumberExits(root);
    AddSteps(root, Sweeps::kAllRows, Sweeps::kNoRows);
    first_set_ += Sweeps::SetsFor(exits_.size() - 1);
    if (IsLarge(tree)) made_.exits.insert(made_.exits.end(), exits_.begin(), exits_.end());
  }

  // Lists the exits, and gives each split its set. Returns the node's height.
  int NumberExits(int32_t node) {
    if (node < 0 || !chosen_[node]) {
      exits_.push_back(node);
      return 0;
    }
    const int height = NumberExits(splits_[node].if_false);
    sets_[node] = first_set_ + exits_.size() - 1;
    return 1 + std::max(height, NumberExits(splits_[node].if_true));
  }

  // `low` and `high` are the sets of the node's bounds.
  void AddSteps(int32_t node, uint32_t low, uint32_t high) {
    if (node < 0 || !chosen_[node]) return;
    const Split& split = splits_[node];
    const auto [test, is_new] =
        tests_.try_emplace(std::tuple(split.slot, split.mask, split.limit), tests_.size());
    if (is_new) made_.tests.push_back({split.slot, split.mask, split.limit});
    placed_.push_back({static_cast<uint32_t>(split.depth()),
                       {Times8(test->second), Times8(low), Times8(high), Times8(sets_[node])}});
    AddSteps(split.if_false, low, sets_[node]);
    AddSteps(split.if_true, sets_[node], high);
  }

  const Plan& plan_;
  Sweeps& made_;

  // The sweep and the group being made.
  absl::flat_hash_map<std::tuple<uint32_t, int8_t, int8_t>, size_t> tests_;
  size_t splits_seen_ = 0;
  int64_t levels_ = 0;  // The sum of the trees' swept depths.
  std::vector<Placed> placed_;
  uint32_t first_set_ = 0;

  // The tree being added.
  std::span<const Split> splits_;
  std::vector<bool> chosen_;
  std::vector<uint32_t> sets_;
  std::vector<int32_t> exits_;
};

}  // namespace

Sweeps Sweeps::Of(const Plan& plan) {
  Sweeps made;
  SweepBuilder builder(plan, made);
  for (uint32_t first = 0; first < plan.trees.size();) first += builder.Add(first);
  made.tests.shrink_to_fit();
  made.steps.shrink_to_fit();
  return made;
}

}  // namespace understory::cpu
