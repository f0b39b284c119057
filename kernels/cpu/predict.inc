// Margins: finds each row's leaf in each tree, and adds the leaves' values in float64.
namespace predict {

constexpr int kWalkedTogether = 8;
constexpr int kFewestSweptRows = 6;

// A dummy root that leads to leaf 0, for a tree with no splits and for padding past the last tree.
constexpr Split kToFirstLeaf = {.if_false = ~0, .if_true = ~0};

using Bytes = hn::ScalableTag<int8_t>;
constexpr int kBytes = hn::MaxLanes(Bytes());
constexpr int kVectors = kTileRows / kBytes;
// With narrow vectors each tree needs several registers, so fewer trees are swept together.
constexpr int kSweptTogether = std::max(kSweptTrees / kVectors, 1);

HWY_INLINE hn::Vec<Bytes> Spread(uint32_t word) {
  return hn::BitCast(Bytes(), hn::Set(hn::Repartition<uint32_t, Bytes>(), word));
}

// Finds every row's leaf in kSweptTogether of the sweep's trees, from `first` on.
void RunSweep(const Sweeps& all, const Sweep& sweep, size_t first, const int8_t* bins,
              uint8_t (*leaves)[kTileRows]) {
  const Bytes d;
  const SweepStep* steps = all.steps.data() + sweep.first_step;
  hn::Vec<Bytes> at[kSweptTogether * kVectors];
  for (auto& lanes : at) lanes = hn::Zero(d);
  for (uint32_t round = 0; round < sweep.rounds; ++round, steps += kSweptTrees) {
    HWY_UNROLL(4)
    for (int t = 0; t < kSweptTogether; ++t) {
      const SweepStep& step = steps[first + t];
      const int8_t* bin = bins + size_t{step.slot} * kTileRows;
      for (int i = 0; i < kVectors; ++i) {
        auto& lanes = at[t * kVectors + i];
        const auto tested = hn::Load(d, bin + i * kBytes) & Spread(step.mask);
        const auto moves = hn::MaskedEq(tested > Spread(step.limit), lanes, Spread(step.from));
        lanes = hn::IfThenElse(moves, Spread(step.to), lanes);
      }
    }
  }
  for (int i = 0; i < kSweptTogether * kVectors; ++i) {
    hn::Store(at[i], d, reinterpret_cast<int8_t*>(leaves + first) + i * kBytes);
  }
}

// Takes several walks from root to leaf at once, so that their loads overlap. Walk i starts at
// root_of(i), and reads the row at bins + i * step. A finished walk rereads its root, to no effect.
template <typename RootOf>
HWY_INLINE void Walk(const RootOf& root_of, const int8_t* bins, int step, uint32_t* leaves) {
  int32_t nodes[kWalkedTogether] = {};
  for (int32_t all = 0; all >= 0;) {
    all = -1;
    for (int i = 0; i < kWalkedTogether; ++i) {
      const int32_t arrived = nodes[i] >> 31;
      const Split& split = root_of(i)[nodes[i] & ~arrived];
      const int32_t passes = -int32_t{split.Test(bins[size_t{split.slot} * kTileRows + i * step])};
      const int32_t next = (split.if_true & passes) | (split.if_false & ~passes);
      nodes[i] = (nodes[i] & arrived) | (next & ~arrived);
      all &= nodes[i];
    }
  }
  for (int i = 0; i < kWalkedTogether; ++i) leaves[i] = ~nodes[i];
}

// This is not inlined, so that the compiler can give the walk all the registers.
HWY_NOINLINE void WalkRows(const Split* splits, const int8_t* bins, uint32_t* leaves) {
  Walk([&](int) { return splits; }, bins, 1, leaves);
}

// Adds the values of `leaves` to the margins of `rows` rows, from row `first` on.
template <typename Leaf>
HWY_INLINE void AddLeaves(const Plan& plan, const FlatTree& tree, const Leaf* leaves, int first,
                          int rows, Tile& tile) {
  for (uint32_t output = tree.first_output; output < tree.first_output + tree.outputs; ++output) {
    const double* values = &plan.values[tree.FirstValue(output)];
    double* HWY_RESTRICT margins = &tile.margins[size_t{output} * kTileRows + first];
    if (tree.first_linear < 0) {
      HWY_UNROLL(8)
      for (int row = 0; row < rows; ++row) margins[row] += values[leaves[row]];
      continue;
    }
    for (int row = 0; row < rows; ++row) {
      margins[row] += LinearValue(
          plan.linear_leaves[tree.first_linear + leaves[row]], plan.linear_terms.data(),
          plan.reading, tile.registers.data() + first + row, kTileRows, values[leaves[row]]);
    }
  }
}

void PredictRow(const Plan& plan, int row, Tile& tile) {
  for (size_t first = 0; first < plan.trees.size(); first += kWalkedTogether) {
    const std::span trees(&plan.trees[first],
                          std::min<size_t>(kWalkedTogether, plan.trees.size() - first));
    const Split* roots[kWalkedTogether];
    for (size_t i = 0; i < kWalkedTogether; ++i) {
      const bool has_splits = i < trees.size() && trees[i].splits > 0;
      roots[i] = has_splits ? &plan.splits[trees[i].first_split] : &kToFirstLeaf;
    }
    uint32_t leaves[kWalkedTogether];
    Walk([&](int i) { return roots[i]; }, &tile.bins[row], 0, leaves);
    for (size_t i = 0; i < trees.size(); ++i) AddLeaves(plan, trees[i], &leaves[i], row, 1, tile);
  }
}

void WalkTree(const Plan& plan, const FlatTree& tree, Tile& tile) {
  uint32_t leaves[kTileRows];
  for (int row = 0; row < tile.rows; row += kWalkedTogether) {
    WalkRows(&plan.splits[tree.first_split], &tile.bins[row], leaves + row);
  }
  AddLeaves(plan, tree, leaves, 0, tile.rows, tile);
}

void SweepTrees(const Plan& plan, const Sweeps& all, const Sweep& sweep, Tile& tile) {
  HWY_ALIGN uint8_t leaves[kSweptTrees][kTileRows];
  for (size_t t = 0; t < sweep.trees; t += kSweptTogether) {
    RunSweep(all, sweep, t, tile.bins.data(), leaves);
  }
  for (size_t t = 0; t < sweep.trees; ++t) {
    AddLeaves(plan, plan.trees[sweep.first_tree + t], leaves[t], 0, tile.rows, tile);
  }
}

void Predict(const Plan& plan, const Sweeps& all, Tile& tile) {
  for (int64_t output = 0; output < plan.outputs(); ++output) {
    std::fill_n(&tile.margins[output * kTileRows], tile.rows, plan.constants[output]);
  }
  if (tile.rows < kFewestSweptRows) {
    for (int row = 0; row < tile.rows; ++row) PredictRow(plan, row, tile);
    return;
  }
  size_t next = 0;
  for (const Sweep& sweep : all.sweeps) {
    for (; next < sweep.first_tree; ++next) WalkTree(plan, plan.trees[next], tile);
    SweepTrees(plan, all, sweep, tile);
    next += sweep.trees;
  }
  for (; next < plan.trees.size(); ++next) WalkTree(plan, plan.trees[next], tile);
}

}  // namespace predict
