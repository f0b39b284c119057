// A row in which some columns hold ranges of values, and bounds on what the trees could give for
// it.
//
// The ranges go through the preprocessing by interval arithmetic. That gives each of the plan's
// slots a least and a most bin, so a split's own test tells which ways a row could go: true if the
// most bin passes it, and false if the least fails it. A split that could go both ways is *open*.
// With age in [25, 40], for example, age < 30 is open and age < 50 is not. A tree is bounded by the
// least and the greatest leaf that can be reached. With no split open, all the rows reach the same
// leaves.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/plan/plan.h"
#include "models/preprocessing/interval.h"

namespace understory::what_if {

// For one thread at a time. Keeps a reference to the plan.
class VariedRow {
 public:
  static constexpr size_t kMostColumns = 64;
  // With more open splits than this, Prune does nothing.
  static constexpr size_t kMostPruned = 1 << 14;
  // Bit i stands for the i-th of the varied columns.
  using Mask = uint64_t;

  // Something that a row passes or fails: a split, or a rule that a value be finite.
  struct Test {
    const Split* split = nullptr;
    const Axis* axis = nullptr;  // Null for one of the preprocessing's checks.
    uint32_t input = 0;          // The register that it reads.
  };
  struct Outcomes {
    bool is_open() const { return passes && fails; }

    bool passes = false;
    bool fails = false;
  };

  struct Bounds {
    Intervals sums;  // Of the trees, for each of the plan's outputs.
    Interval offset{0, 0};
    bool is_rejected = false;  // Whether the model would reject every row in the ranges.
    Mask open = 0;             // The columns whose values could still matter.
    Mask smooth = 0;           // Those that move the margin continuously, as an exposure does.
    // [column]: how much of the sums' widths comes from trees that first open on it.
    absl::InlinedVector<double, 8> widths;
  };

  // Every column starts as the row has it. Without `rows` they could hold anything; there must then
  // be one varied column, and the mask's second bit stands for all the others.
  VariedRow(const Plan& plan, std::span<const uint32_t> columns, const Rows* rows, int64_t row);

  // `readings` are as the step that reads the column would give them, before any rounding.
  void Set(size_t column, Interval readings);
  Bounds Bound() const;
  // Makes Bound quicker, by dropping the splits that are not open. No range may widen afterwards.
  void Prune();

  // The open tests that a row could meet, each once.
  std::vector<Test> OpenTests() const;
  Outcomes Try(const Test& test) const;
  Mask ColumnsOf(const Test& test) const { return masks_[test.input]; }
  // Quicker than Set and Try. Until the next Set of that column, nothing else may be asked.
  bool Passes(const Test& test, size_t column, double value);

 private:
  // What depends on one column, in the order in which it is worked out.
  struct Dependents {
    std::vector<uint32_t> steps;
    std::vector<const Axis*> axes;
  };

  // A tree of the plan, or a copy with fewer splits.
  struct Tree {
    const FlatTree* flat = nullptr;
    const Split* splits = nullptr;
    int32_t root = 0;
  };

  Outcomes Try(const Split& split) const {
    return {split.Test(most_[split.slot]), !split.Test(least_[split.slot])};
  }
  int32_t CopyOpen(const Split* splits, int32_t node, std::vector<Split>& copies) const;
  void RunSteps(size_t column, Interval readings);
  void Bin(const Axis& axis);
  Interval BoundTree(const Tree& tree, uint32_t output, int32_t node, Bounds& bounds,
                     Mask& first_open) const;
  Interval BoundLinear(const FlatLinearLeaf& leaf, double plain, Mask& smooth) const;

  const Plan& plan_;
  std::vector<Tree> trees_;
  std::vector<Split> pruned_;
  // [output]: the plan's constants, plus the trees that were pruned to a leaf.
  std::vector<double> constants_;
  Intervals registers_;
  std::vector<Mask> masks_;             // [register]: the columns that it depends on.
  std::vector<Dependents> dependents_;  // [varied column]
  std::vector<Test> rules_;             // Those that depend on a varied column.
  std::vector<uint32_t> offsets_;       // [offset]: its column's register.
  std::vector<const Axis*> slot_axes_;  // [slot]
  std::vector<int8_t> least_, most_;    // [slot]
};

// The rising cuts of the axes that test a column just as it is sent.
std::vector<int64_t> CutsOn(const Plan& plan, uint32_t column, bool categorical);

}  // namespace understory::what_if
