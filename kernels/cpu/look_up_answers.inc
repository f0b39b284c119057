// TreeSHAP for symmetric trees: finds each row's leaf, and adds the contributions that the plan has
// stored for it. symmetric.h calls those the leaf's *answer*.
namespace look_up_answers {

using Floats = hn::ScalableTag<float>;
constexpr Floats kFloats;
constexpr int kLanes = hn::MaxLanes(kFloats);

// Loads four floats from the answers of rows 0, 4, 8 and so on, a row to every four lanes.
template <typename D>
HWY_INLINE hn::Vec<D> LoadQuads(D d, const float* answers, size_t width, const uint16_t* leaves) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(d, answers + *leaves * width);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadQuads(half, answers, width, leaves + hn::MaxLanes(half)),
                       LoadQuads(half, answers, width, leaves));
  }
}

// Transposes the rows' answers into a vector of rows for each level, and adds those to the sums.
template <size_t kLevels>
void AddAnswers(const Split* splits, const float* answers, const uint16_t* leaves, float* sums,
                const Tile& tile) {
  float* own[kLevels];
  for (size_t i = 0; i < kLevels; ++i) own[i] = sums + splits[i].accumulator * tile.pitch;
  for (int row = 0, rows = tile.rows; row < rows; row += kLanes) {
    HWY_UNROLL(2)
    for (size_t first = 0; first < kLevels; first += 4) {
      hn::Vec<Floats> quads[4];
      for (int i = 0; i < 4; ++i) {
        quads[i] = LoadQuads(kFloats, answers + first, kLevels, leaves + row + i);
      }
      const auto add = [&](size_t level, hn::Vec<Floats> part) HWY_ATTR {
        if (level >= kLevels) return;
        hn::Store(hn::Load(kFloats, own[level] + row) + part, kFloats, own[level] + row);
      };
      const auto even = hn::InterleaveLower(kFloats, quads[0], quads[2]);
      const auto odd = hn::InterleaveLower(kFloats, quads[1], quads[3]);
      add(first, hn::InterleaveLower(kFloats, even, odd));
      add(first + 1, hn::InterleaveUpper(kFloats, even, odd));
      const auto later_even = hn::InterleaveUpper(kFloats, quads[0], quads[2]);
      const auto later_odd = hn::InterleaveUpper(kFloats, quads[1], quads[3]);
      add(first + 2, hn::InterleaveLower(kFloats, later_even, later_odd));
      add(first + 3, hn::InterleaveUpper(kFloats, later_even, later_odd));
    }
  }
}

void LookUpAnswers(const Plan& plan, const Slice& slice, Tile& tile) {
  static constexpr auto kByLevels = []<size_t... kLess>(std::index_sequence<kLess...>) {
    return std::array{&AddAnswers<kLess + 1>...};
  }(std::make_index_sequence<kMostAnsweredLevels>());
  float* sums = tile.ClearSums(slice);
  HWY_ALIGN uint16_t leaves[kTileRows];
  for (const FlatTree& tree : std::span(&plan.trees[slice.first_tree], slice.trees)) {
    const float* answers = &plan.answers[tree.FirstAnswer(slice.output)];
    const std::span splits(&plan.splits[tree.first_split], tree.symmetric_levels);
    if (tile.pitch < kBlockRows) {
      for (int row = 0; row < tile.rows; ++row) {
        const uint32_t leaf = FindLeaf(tree, plan.splits.data(), &tile.bins[row], kBlockRows);
        const float* answer = answers + leaf * splits.size();
        for (const Split& split : splits) sums[split.accumulator * tile.pitch + row] += *answer++;
      }
      continue;
    }
    find_leaves::OfSymmetric(plan, tree, tile.BlocksFrom(0), leaves);
    kByLevels[splits.size() - 1](splits.data(), answers, leaves, sums, tile);
  }
}

}  // namespace look_up_answers
