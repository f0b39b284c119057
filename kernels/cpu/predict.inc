// Margins: adds the values of each row's leaves in float64, in the order of the trees, however the
// leaves were found.
namespace predict {

using find_leaves::kSetRows;

// Adds the values of `leaves` to the margins of `rows` rows, from row `first` on.
template <typename Leaf>
HWY_INLINE void AddLeaves(const Plan& plan, const FlatTree& tree, const Leaf* leaves, int first,
                          int rows, Tile& tile) {
  for (uint32_t output = tree.first_output; output < tree.first_output + tree.outputs; ++output) {
    const double* values = &plan.values[tree.FirstValue(output)];
    double* HWY_RESTRICT margins = &tile.margins[size_t{output} * tile.pitch + first];
    if (tree.first_linear < 0) {
      for (int row = 0; row < rows; ++row) margins[row] += values[leaves[row]];
      continue;
    }
    for (int row = 0; row < rows; ++row) {
      margins[row] += LinearValue(
          plan.linear_leaves[tree.first_linear + leaves[row]], plan.linear_terms.data(),
          plan.reading, tile.registers.data() + first + row, kBlockRows, values[leaves[row]]);
    }
  }
}

// The same for a full group, whose leaves are never linear. It loads and stores each margin once.
HWY_NOINLINE void AddTogether(const std::array<const double*, kGroupTrees>& tables,
                              const uint16_t (*leaves)[kSetRows], int rows,
                              double* HWY_RESTRICT margins) {
  const auto values = tables;
  const hn::Full128<double> d;
  HWY_UNROLL(2)
  for (int row = 0; row < rows; row += 2) {
    auto margin = hn::Load(d, margins + row);
    for (int t = 0; t < kGroupTrees; ++t) {
      const auto two = LoadAt<uint32_t>(reinterpret_cast<const char*>(leaves[t] + row), 0);
      margin += hn::Dup128VecFromValues(d, values[t][two & 0xffff], values[t][two >> 16]);
    }
    hn::Store(margin, d, margins + row);
  }
}

using Shorts = hn::ScalableTag<uint16_t>;
// Under AVX-512, one permute of two vectors picks 16 bits from any leaf of a tree of depth 6.
// Narrower vectors lose to scalar loads.
constexpr uint32_t kMostPermutedLeaves = hn::MaxLanes(Shorts()) == 32 ? 64 : 0;

// AddLeaves for one output of such a tree. It picks each value in four *quarters*, and joins them.
void AddPermuted(std::span<const double> values, const uint16_t* leaves, int rows,
                 double* HWY_RESTRICT margins) {
  const Shorts shorts;
  const hn::Repartition<uint32_t, Shorts> words;
  const hn::Repartition<double, Shorts> doubles;
  constexpr size_t kLanes = hn::MaxLanes(doubles);
  hn::Vec<Shorts> quarters[4][2];
  for (size_t half = 0; half < 2; ++half) {
    hn::Vec<Shorts> whole[4];
    for (size_t v = 0; v < 4; ++v) {
      const std::span rest = values.subspan(std::min((4 * half + v) * kLanes, values.size()));
      whole[v] = hn::BitCast(shorts, hn::LoadN(doubles, rest.data(), rest.size()));
    }
    const auto even = [&](auto low, auto high)
                          HWY_ATTR { return hn::ConcatEven(shorts, high, low); };
    const auto odd = [&](auto low, auto high) HWY_ATTR { return hn::ConcatOdd(shorts, high, low); };
    quarters[0][half] = even(even(whole[0], whole[1]), even(whole[2], whole[3]));
    quarters[1][half] = even(odd(whole[0], whole[1]), odd(whole[2], whole[3]));
    quarters[2][half] = odd(even(whole[0], whole[1]), even(whole[2], whole[3]));
    quarters[3][half] = odd(odd(whole[0], whole[1]), odd(whole[2], whole[3]));
  }
  // Joining transposes the pairs of rows as a 4 by 4 matrix, so they are transposed beforehand too.
  const auto pair = hn::Iota(words, 0);
  const auto transposed = hn::IndicesFromVec(
      words, hn::ShiftLeft<2>(pair & hn::Set(words, 3)) | hn::ShiftRight<2>(pair));
  for (int row = 0; row < rows; row += 4 * kLanes) {
    const auto own = hn::BitCast(words, hn::Load(shorts, leaves + row));
    const auto leaf =
        hn::IndicesFromVec(shorts, hn::BitCast(shorts, hn::TableLookupLanes(own, transposed)));
    hn::Vec<Shorts> picked[4];
    for (size_t q = 0; q < 4; ++q) {
      picked[q] = hn::TwoTablesLookupLanes(quarters[q][0], quarters[q][1], leaf);
    }
    const auto add = [&](double* to, auto low, auto high) HWY_ATTR {
      hn::Store(hn::Load(doubles, to) + hn::BitCast(doubles, hn::InterleaveLower(words, low, high)),
                doubles, to);
      to += kLanes;
      hn::Store(hn::Load(doubles, to) + hn::BitCast(doubles, hn::InterleaveUpper(words, low, high)),
                doubles, to);
    };
    add(margins + row, hn::ZipLower(words, picked[0], picked[1]),
        hn::ZipLower(words, picked[2], picked[3]));
    add(margins + row + 2 * kLanes, hn::ZipUpper(words, picked[0], picked[1]),
        hn::ZipUpper(words, picked[2], picked[3]));
  }
}

// Takes all the rows through as many trees at once as there are walks for.
HWY_NOINLINE void WalkTrees(const Plan& plan, std::span<const FlatTree> all, Tile& tile) {
  const int rows = tile.rows;
  const size_t together = kTileRows / rows;
  find_leaves::Walks walks(plan, tile);
  for (size_t first = 0; first < all.size(); first += together) {
    const std::span trees = all.subspan(first, std::min(together, all.size() - first));
    for (uint32_t index = 0; const FlatTree& tree : trees) {
      const bool is_direct = tree.symmetric_levels > 0 || tree.splits == 0;
      for (int row = 0; row < rows; ++row) {
        const int32_t node =
            is_direct ? ~FindLeaf(tree, plan.splits.data(), tile.BinsOf(row), kBlockRows) : 0;
        walks.Start(index++, tree, node, row);
      }
    }
    for (const uint32_t* leaves = walks.Finish(); const FlatTree& tree : trees) {
      AddLeaves(plan, tree, std::exchange(leaves, leaves + rows), 0, rows, tile);
    }
  }
}

// Adds a group's trees to the margins of up to kSetRows rows, from `first` on. Call it after
// TakeSteps.
void AddGroup(const Plan& plan, const FlatTree* trees, uint32_t count, int first, Tile& tile) {
  const Blocks blocks = tile.BlocksFrom(first, kSetRows);
  HWY_ALIGN uint16_t leaves[kGroupTrees][kSetRows];
  for (uint32_t t = 0, set = Sweeps::kFirstOfTrees; t < count; ++t) {
    if (trees[t].symmetric_levels > 0) {
      find_leaves::OfSymmetric(plan, trees[t], blocks, leaves[t]);
    } else {
      find_leaves::OfSwept(trees[t].splits, tile.sets.data(), set, blocks.rows, leaves[t]);
      set += Sweeps::SetsFor(trees[t].splits);
    }
    if (count < kGroupTrees) AddLeaves(plan, trees[t], leaves[t], first, blocks.rows, tile);
  }
  const bool permutes =
      blocks.rows > kBlockRows && std::all_of(trees, trees + count, [](const FlatTree& tree) {
        return tree.leaves() <= kMostPermutedLeaves;
      });
  for (uint32_t i = 0; count == kGroupTrees && i < trees->outputs; ++i) {
    const uint32_t output = trees->first_output + i;
    double* margins = &tile.margins[output * tile.pitch + first];
    std::array<const double*, kGroupTrees> values;
    for (int t = 0; t < kGroupTrees; ++t) values[t] = &plan.values[trees[t].FirstValue(output)];
    for (int t = 0; permutes && t < kGroupTrees; ++t) {
      AddPermuted({values[t], trees[t].leaves()}, leaves[t], blocks.rows, margins);
    }
    if (!permutes) AddTogether(values, leaves, blocks.rows, margins);
  }
}

// The same for the top of a large tree, given the nodes at its exits.
void AddLargeTree(const Plan& plan, const FlatTree& tree, std::span<const int32_t> nodes, int first,
                  Tile& tile) {
  const int rows = std::min(tile.rows - first, kSetRows);
  HWY_ALIGN uint16_t exits[kSetRows];
  find_leaves::OfSwept(nodes.size() - 1, tile.sets.data(), Sweeps::kFirstOfTrees, rows, exits);
  find_leaves::Walks walks(plan, tile);
  for (int i = 0; i < rows; ++i) walks.Start(i, tree, nodes[exits[i]], first + i);
  AddLeaves(plan, tree, walks.Finish(), first, rows, tile);
}

void SweepTrees(const Plan& plan, const Sweeps& all, const Sweep& sweep, int first, Tile& tile) {
  int8_t* tests = tile.sets.data() + size_t{all.most_sets} * find_leaves::kLanes;
  find_leaves::RunTests(std::span(all.tests).subspan(sweep.first_test, sweep.tests),
                        tile.BlocksFrom(first, kSetRows), tests);
  const SweepStep* steps = all.steps.data() + sweep.first_step;
  const SweepGroup* group = &all.groups[sweep.first_group];
  for (uint32_t done = 0; done < sweep.trees;
       done += group->trees, steps += group->steps, ++group) {
    const FlatTree* trees = &plan.trees[sweep.first_tree + done];
    find_leaves::TakeSteps({steps, group->steps}, tests, tile.sets.data());
    if (group->first_exit < 0) {
      AddGroup(plan, trees, group->trees, first, tile);
    } else {
      AddLargeTree(plan, *trees, {&all.exits[group->first_exit], group->steps + 1}, first, tile);
    }
  }
}

void Predict(const Plan& plan, const Sweeps& all, const Sweep& sweep, Tile& tile) {
  const auto trees = std::span(plan.trees).subspan(sweep.first_tree, sweep.trees);
  if (std::min(tile.rows, kSetRows) < std::max(sweep.fewest_rows, kFewestVectorRows)) {
    return WalkTrees(plan, trees, tile);
  }
  for (int first = 0; first < tile.rows; first += kSetRows) {
    SweepTrees(plan, all, sweep, first, tile);
  }
}

}  // namespace predict
