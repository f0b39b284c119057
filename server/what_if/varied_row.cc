#include "server/what_if/varied_row.h"

#include <algorithm>
#include <bit>
#include <set>

#include "absl/container/flat_hash_set.h"

namespace understory::what_if {
namespace {

VariedRow::Mask MaskOfInputs(const StepList& list, const Step& step,
                             const std::vector<VariedRow::Mask>& masks) {
  if (step.op != Op::kStatistic) {
    return masks[step.input] | (step.has_other ? masks[step.other] : 0);
  }
  VariedRow::Mask mask = 0;
  for (uint32_t i = 0; i < step.count; ++i) mask |= masks[list.operands[step.input + i].input];
  return mask;
}

// As KeyOn, but a number that is too large for a category comes after them all, so keys rise.
int64_t RisingKey(const Axis& axis, double value) {
  const int64_t key = KeyOn(axis, value);
  return axis.categorical && key < 0 && value > 0 ? int64_t{1} << 32 : key;
}

}  // namespace

VariedRow::VariedRow(const Plan& plan, std::span<const uint32_t> columns, const Rows* rows,
                     int64_t row)
    : plan_(plan),
      constants_(plan.constants),
      dependents_(columns.size()),
      offsets_(plan.program.offsets().size()),
      slot_axes_(plan.binning.slots.size()),
      least_(slot_axes_.size()),
      most_(slot_axes_.size()) {
  const StepList& list = plan.scoring;
  const Lookups lookups = plan.program.lookups();
  const auto for_each_in = [&](Mask mask, const auto& add) {
    for (size_t i = 0; i < columns.size() && mask != 0; ++i) {
      if ((mask >> i & 1) != 0) add(dependents_[i]);
    }
  };
  for (const Step& step : list.steps) {
    const uint32_t result = registers_.size();
    if (step.reads_column()) {
      const size_t varied = std::ranges::find(columns, step.input) - columns.begin();
      masks_.push_back(varied < columns.size() || rows == nullptr ? Mask{1} << varied : 0);
      const Place place = rows == nullptr ? Place() : rows->place(step.input);
      registers_.push_back(rows == nullptr
                               ? Interval::Anything()
                               : Interval::Of({ReadCell(step, lookups, rows->sources[place.source],
                                                        row, place.position)
                                                   .value}));
      for (size_t i = 0; i < offsets_.size(); ++i) {
        if (plan.program.offsets()[i].column == step.input) offsets_[i] = result;
      }
    } else {
      masks_.push_back(MaskOfInputs(list, step, masks_));
      registers_.push_back(Enclose(step, list.operands.data(), lookups, registers_.data()));
    }
    for_each_in(masks_[result], [&](Dependents& each) { each.steps.push_back(result); });
    if (step.op == Op::kCheck && masks_[result] != 0) rules_.push_back({.input = result});
  }
  for (const FlatTree& tree : plan.trees) {
    trees_.push_back({&tree, plan.splits.data() + tree.first_split, tree.splits == 0 ? ~0 : 0});
  }
  for (const Axis& axis : plan.binning.axes) {
    std::fill_n(slot_axes_.begin() + axis.first_slot, axis.slots, &axis);
    Bin(axis);
    for_each_in(masks_[axis.input], [&](Dependents& each) { each.axes.push_back(&axis); });
    if (axis.reading.finite && masks_[axis.input] != 0) {
      rules_.push_back({.axis = &axis, .input = axis.input});
    }
  }
}

void VariedRow::RunSteps(size_t column, Interval readings) {
  const StepList& list = plan_.scoring;
  for (const uint32_t result : dependents_[column].steps) {
    const Step& step = list.steps[result];
    if (step.op == Op::kReadNumber && step.float32) {
      readings = {RoundToFloat32(readings.low), RoundToFloat32(readings.high), readings.missing};
    }
    registers_[result] = step.reads_column() ? readings
                                             : Enclose(step, list.operands.data(),
                                                       plan_.program.lookups(), registers_.data());
  }
}

void VariedRow::Set(size_t column, Interval readings) {
  RunSteps(column, readings);
  for (const Axis* axis : dependents_[column].axes) Bin(*axis);
}

bool VariedRow::Passes(const Test& test, size_t column, double value) {
  RunSteps(column, {value, value});
  if (test.split == nullptr) return Try(test).passes;
  const Axis& axis = *test.axis;
  const Interval& x = registers_[test.input];
  if (axis.categorical || axis.zero_is_missing || x.missing) {
    Bin(axis);
    return Try(test).passes;
  }
  const int32_t rank = plan_.binning.slots[test.split->slot].base + test.split->limit - INT8_MIN;
  return KeyOn(axis, x.low) > plan_.binning.cuts[axis.first_cut + rank];
}

void VariedRow::Bin(const Axis& axis) {
  const Interval& x = registers_[axis.input];
  const int64_t* cuts = &plan_.binning.cuts[axis.first_cut];
  // For numbers, the ranks are `first` to `last`. For categories, they stop short of `last`.
  bool missing = x.missing, present = x.has_numbers(), has_others = false;
  int32_t first = 0, last = 0;
  if (present) {
    const int64_t low = RisingKey(axis, x.low), high = RisingKey(axis, x.high);
    first = CountBelow(cuts, axis.cuts, low);
    last = low == high && !axis.categorical ? first
                                            : CountBelow(cuts, axis.cuts, high + axis.categorical);
    has_others = axis.categorical && last - first <= high - low;
    missing |= axis.zero_is_missing && low <= 0 && high >= 0;
    present = !axis.zero_is_missing || low != 0 || high != 0;
  }
  for (uint32_t i = axis.first_slot; i < axis.first_slot + axis.slots; ++i) {
    const Slot slot = plan_.binning.slots[i];
    int8_t least = INT8_MAX, most = axis.categorical ? 0 : INT8_MIN;
    const auto include = [&](int32_t rank) {
      if (axis.categorical) {
        const int8_t bin = CategoricalBin(slot, plan_.binning.tables.data(), rank);
        least &= bin;
        most |= bin;
      } else {
        least = std::min(least, NumericBin(slot, rank));
        most = std::max(most, NumericBin(slot, rank));
      }
    };
    if (missing) include(-1);
    if (has_others) include(axis.cuts);
    for (int32_t rank = first; axis.categorical && rank < last; ++rank) include(rank);
    if (present && !axis.categorical) {
      include(first);
      include(last);
    }
    least_[i] = least;
    most_[i] = most;
  }
}

VariedRow::Outcomes VariedRow::Try(const Test& test) const {
  if (test.split != nullptr) return Try(*test.split);
  const Interval& x = registers_[test.input];
  Outcomes outcomes{x.missing && test.axis != nullptr, x.missing && test.axis == nullptr};
  if (!x.has_numbers()) return outcomes;
  const Reading reading = test.axis != nullptr ? test.axis->reading : Reading();
  outcomes.passes |= !IsInfinite(reading, std::clamp(0.0, x.low, x.high));
  outcomes.fails |= IsInfinite(reading, x.low) || IsInfinite(reading, x.high);
  return outcomes;
}

Interval VariedRow::BoundLinear(const FlatLinearLeaf& leaf, double plain, Mask& smooth) const {
  Interval value{leaf.constant, leaf.constant};
  for (const LinearTerm& term :
       std::span(plan_.linear_terms).subspan(leaf.first_term, leaf.terms)) {
    const Interval& x = registers_[term.input];
    if (!x.has_numbers()) return {plain, plain};
    if (!x.is_single()) smooth |= masks_[term.input];
    value.missing |= x.missing;
    value += Interval{ReadFeature(plan_.reading, x.low), ReadFeature(plan_.reading, x.high)} *
             term.coefficient;
  }
  if (!value.has_numbers()) return {-HUGE_VAL, HUGE_VAL};  // Infinities have cancelled.
  if (value.missing) value.Include(plain);
  return value;
}

Interval VariedRow::BoundTree(const Tree& tree, uint32_t output, int32_t node, Bounds& bounds,
                              Mask& first_open) const {
  while (node >= 0) {
    const Split& split = tree.splits[node];
    const Outcomes outcomes = Try(split);
    if (!outcomes.is_open()) {
      node = outcomes.passes ? split.if_true : split.if_false;
      continue;
    }
    const Mask columns = masks_[slot_axes_[split.slot]->input];
    bounds.open |= columns;
    if (first_open == 0) first_open = columns;
    const Interval one = BoundTree(tree, output, split.if_false, bounds, first_open);
    const Interval other = BoundTree(tree, output, split.if_true, bounds, first_open);
    return {std::min(one.low, other.low), std::max(one.high, other.high)};
  }
  const double value = plan_.values[tree.flat->FirstValue(output) + ~node];
  if (tree.flat->first_linear < 0) return {value, value};
  Mask smooth = 0;
  const Interval line =
      BoundLinear(plan_.linear_leaves[tree.flat->first_linear + ~node], value, smooth);
  bounds.smooth |= smooth;
  if (first_open == 0) first_open = smooth;
  return line;
}

VariedRow::Bounds VariedRow::Bound() const {
  Bounds bounds;
  bounds.widths.resize(dependents_.size() + 1);
  for (const Test& rule : rules_) {
    const Outcomes outcomes = Try(rule);
    bounds.is_rejected |= !outcomes.passes;
    if (outcomes.is_open()) bounds.open |= ColumnsOf(rule);
  }
  for (const double constant : constants_) bounds.sums.push_back({constant, constant});
  for (const Tree& tree : trees_) {
    for (uint32_t i = 0, output = tree.flat->first_output; i < tree.flat->outputs; ++i, ++output) {
      Mask open = 0;
      const Interval value = BoundTree(tree, output, tree.root, bounds, open);
      bounds.sums[output] += value;
      for (; open != 0; open &= open - 1) {
        bounds.widths[std::countr_zero(open)] += value.high - value.low;
      }
    }
  }
  for (size_t i = 0; i < offsets_.size(); ++i) {
    const Interval& x = registers_[offsets_[i]];
    const Interval added = plan_.program.offsets()[i].is_exposure
                               ? Interval{std::log(std::max(x.low, 0.0)), std::log(x.high)}
                               : x;
    bounds.offset += added;
    if (x.is_single()) continue;
    bounds.smooth |= masks_[offsets_[i]];
    bounds.widths[std::countr_zero(masks_[offsets_[i]])] += added.high - added.low;
  }
  bounds.open |= bounds.smooth;
  return bounds;
}

// Returns what stands for the node among the copies.
int32_t VariedRow::CopyOpen(const Split* splits, int32_t node, std::vector<Split>& copies) const {
  while (node >= 0 && copies.size() <= kMostPruned) {
    Split split = splits[node];
    const Outcomes outcomes = Try(split);
    node = outcomes.passes ? split.if_true : split.if_false;
    if (!outcomes.is_open()) continue;
    split.if_false = CopyOpen(splits, split.if_false, copies);
    split.if_true = CopyOpen(splits, split.if_true, copies);
    copies.push_back(split);
    return copies.size() - 1;
  }
  return node;
}

void VariedRow::Prune() {
  std::vector<Split> copies;
  std::vector<Tree> trees = trees_;
  for (Tree& tree : trees) tree.root = CopyOpen(tree.splits, tree.root, copies);
  if (copies.size() > kMostPruned) return;
  pruned_ = std::move(copies);
  trees_.clear();
  for (const auto& [flat, splits, root] : trees) {
    const bool is_constant = root < 0 && flat->first_linear < 0;
    if (!is_constant) trees_.push_back({flat, pruned_.data(), root});
    for (uint32_t i = flat->first_output; is_constant && i < flat->first_output + flat->outputs;
         ++i) {
      constants_[i] += plan_.values[flat->FirstValue(i) + ~root];
    }
  }
}

std::vector<VariedRow::Test> VariedRow::OpenTests() const {
  std::vector<Test> tests;
  absl::flat_hash_set<std::tuple<uint32_t, int8_t, int8_t>> seen;
  std::vector<int32_t> nodes;
  for (const Tree& tree : trees_) {
    for (nodes.assign(tree.root >= 0 ? 1 : 0, tree.root); !nodes.empty();) {
      const Split& split = tree.splits[nodes.back()];
      nodes.pop_back();
      const Outcomes outcomes = Try(split);
      if (outcomes.passes && split.if_true >= 0) nodes.push_back(split.if_true);
      if (outcomes.fails && split.if_false >= 0) nodes.push_back(split.if_false);
      if (outcomes.is_open() && seen.emplace(split.slot, split.mask, split.limit).second) {
        tests.push_back({&split, slot_axes_[split.slot], slot_axes_[split.slot]->input});
      }
    }
  }
  std::ranges::copy_if(rules_, std::back_inserter(tests),
                       [&](const Test& rule) { return Try(rule).is_open(); });
  return tests;
}

std::vector<int64_t> CutsOn(const Plan& plan, uint32_t column, bool categorical) {
  std::set<int64_t> cuts;
  for (const Axis& axis : plan.binning.axes) {
    const Step* step = &plan.scoring.steps[axis.input];
    while (step->op >= Op::kCopy && step->op <= Op::kMarkMissingIn32 && step->is_simple()) {
      step = &plan.scoring.steps[step->input];
    }
    if (step->op != Op::kReadNumber || step->input != column || axis.categorical != categorical) {
      continue;
    }
    const auto first = plan.binning.cuts.begin() + axis.first_cut;
    cuts.insert(first, first + axis.cuts);
  }
  return {cuts.begin(), cuts.end()};
}

}  // namespace understory::what_if
