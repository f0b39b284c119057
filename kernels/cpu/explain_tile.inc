// TreeSHAP with a row in each lane. Every row visits every split, so nothing gathers or diverges.
//
// The stack has a cell for each child at each depth, [point][row]. On the way down a cell holds the
// chance of reaching its node, and on the way up the node's expected value replaces that.
namespace explain_tile {

using Floats = hn::ScalableTag<float>;
using V = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr int kLanes = hn::MaxLanes(kFloats);
constexpr int kCellSize = kPassPoints * kTileRows;

struct Pass {
  const Split* splits;
  uint32_t count;
  const float* values;  // Indexed by leaf.
  const Curve* curves;  // Offset to this pass.
  const Points* weights;
  const int8_t* bins;
  float* partials;
  float* stack;
  int8_t (*ways)[kTileRows];  // By level.
  int rows;
};

// One split's constants as vectors, and pointers to its cells on the stack.
template <int kPoints>
class SplitStep {
 public:
  HWY_INLINE SplitStep(const Pass& pass, const Split& split)
      : curve_(pass.curves[split.curve]),
        ways_(pass.ways[split.depth() + 1]),
        own_(pass.stack + split.cell * kCellSize),
        light_(pass.stack + 2 * (split.depth() + 1) * kCellSize),
        sums_(pass.partials + size_t{split.accumulator} * kTileRows),
        rows_(pass.rows),
        share_(hn::Set(kFloats, split.share)),
        minus_share_(hn::Neg(share_)),
        one_minus_share_(hn::Set(kFloats, 1) - share_) {
    for (int q = 0; q < kPoints; ++q) tau_[q] = hn::Set(kFloats, curve_.tau.at[q]);
  }

  template <bool kLightIsSplit, bool kHeavyIsSplit>
  HWY_INLINE void Down() const {
    for (int row = 0; row < rows_; row += kLanes) {
      const V surprise = SurpriseAt(row);
      for (int q = 0; q < kPoints; ++q) {
        const int at = q * kTileRows + row;
        V light;
        V heavy;
        Descend(hn::Load(kFloats, own_ + at), share_, tau_[q], surprise, light, heavy);
        if (kLightIsSplit) hn::Store(light, kFloats, light_ + at);
        if (kHeavyIsSplit) hn::Store(heavy, kFloats, light_ + kCellSize + at);
      }
    }
  }

  // `leaf_value` is that of the child that is not a split, if there is one.
  template <bool kLightIsSplit, bool kHeavyIsSplit>
  HWY_INLINE void Up(float leaf_value) const {
    const V leaf = hn::Set(kFloats, leaf_value);
    V dtau[kPoints];
    for (int q = 0; q < kPoints; ++q) dtau[q] = hn::Set(kFloats, curve_.dtau.at[q]);
    for (int row = 0; row < rows_; row += kLanes) {
      const V surprise = SurpriseAt(row);
      V slope = hn::Zero(kFloats);
      for (int q = 0; q < kPoints; ++q) {
        const int at = q * kTileRows + row;
        const V light = kLightIsSplit ? hn::Load(kFloats, light_ + at) : leaf;
        const V heavy = kHeavyIsSplit ? hn::Load(kFloats, light_ + kCellSize + at) : leaf;
        const V reach = hn::Load(kFloats, own_ + at);
        hn::Store(Ascend(reach, share_, tau_[q], dtau[q], surprise, light, heavy, slope), kFloats,
                  own_ + at);
      }
      AddSlopes(row, slope, surprise);
    }
  }

  // Ascend for a split of two leaves. Their gap is a constant, which halves the work.
  HWY_INLINE void UpFromLeaves(float light, float heavy) const {
    const V gap = hn::Set(kFloats, light - heavy);
    const V mean = hn::MulAdd(share_, gap, hn::Set(kFloats, heavy));
    V dtau[kPoints];
    for (int q = 0; q < kPoints; ++q) dtau[q] = hn::Set(kFloats, curve_.dtau.at[q]);
    for (int row = 0; row < rows_; row += kLanes) {
      const V swing = SurpriseAt(row) * gap;
      V slope = hn::Zero(kFloats);
      for (int q = 0; q < kPoints; ++q) {
        const int at = q * kTileRows + row;
        slope = hn::MulAdd(hn::Load(kFloats, own_ + at), dtau[q], slope);
        hn::Store(hn::MulAdd(tau_[q], swing, mean), kFloats, own_ + at);
      }
      AddSlopes(row, slope, swing);
    }
  }

 private:
  HWY_INLINE V SurpriseAt(int row) const {
    const auto ways = hn::Load(hn::Rebind<int8_t, Floats>(), ways_ + row);
    return Surprise(hn::ConvertTo(kFloats, hn::PromoteTo(hn::RebindToSigned<Floats>(), ways)),
                    minus_share_, one_minus_share_);
  }

  HWY_INLINE void AddSlopes(int row, V slope, V factor) const {
    hn::Store(hn::MulAdd(slope, factor, hn::Load(kFloats, sums_ + row)), kFloats, sums_ + row);
  }

  const Curve& curve_;
  const int8_t* const ways_;
  float* const own_;
  float* const light_;  // The heavy child's cell follows.
  float* const sums_;
  const int rows_;
  const V share_;
  const V minus_share_;
  const V one_minus_share_;
  V tau_[kPoints];
};

// Split::Way for all rows.
HWY_INLINE void FindWays(const Pass& pass, const Split& split) {
  const hn::ScalableTag<int8_t> d;
  const int8_t* bins = pass.bins + size_t{split.slot} * kTileRows;
  const int8_t* above = pass.ways[split.above_level];
  int8_t* ways = pass.ways[split.depth() + 1];
  const auto mask = hn::Set(d, split.mask);
  const auto limit = hn::Set(d, split.limit);
  const auto if_true = hn::Set(d, int8_t{split.way_if_true});
  const auto to_here = hn::Set(d, int8_t{split.above_way});
  for (int row = 0; row < kTileRows; row += hn::Lanes(d)) {
    const auto way =
        hn::IfThenElse((hn::Load(d, bins + row) & mask) > limit, if_true, hn::Neg(if_true));
    hn::Store(hn::IfThenElseZero(hn::Load(d, above + row) == to_here, way), d, ways + row);
  }
}

// `pass` is taken by value so that the compiler knows that it does not alias the stack.
template <int kPoints>
HWY_NOINLINE void ExplainTree(const Pass pass) {  // NOLINT(performance-unnecessary-value-param)
  for (int q = 0; q < kPoints; ++q) {
    std::fill_n(pass.stack + q * kTileRows, pass.rows, pass.weights->at[q]);
  }
  const Split* open[kMaxDepth];
  const Split* const end = pass.splits + pass.count;
  for (const Split* split = pass.splits; split != end; ++split) {
    FindWays(pass, *split);
    const SplitStep<kPoints> step(pass, *split);
    const int32_t light = split->light();
    const int32_t heavy = split->heavy();
    open[split->depth()] = split;
    if (light >= 0 && heavy >= 0) {
      step.template Down<true, true>();
    } else if (light >= 0) {
      step.template Down<true, false>();
    } else if (heavy >= 0) {
      step.template Down<false, true>();
    } else {
      step.UpFromLeaves(pass.values[~light], pass.values[~heavy]);
      // Every open split that is not above the next one is now complete.
      const int next_depth = split + 1 == end ? 0 : split[1].depth();
      for (int depth = split->depth() - 1; depth >= next_depth; --depth) {
        const Split& done = *open[depth];
        const SplitStep<kPoints> closing(pass, done);
        if (done.light() < 0) {
          closing.template Up<false, true>(pass.values[~done.light()]);
        } else if (done.heavy() < 0) {
          closing.template Up<true, false>(pass.values[~done.heavy()]);
        } else {
          closing.template Up<true, true>(0);
        }
      }
    }
  }
}

void ExplainTile(const Plan& plan, const Slice& slice, Tile& tile) {
  constexpr void (*kByPoints[])(Pass) = {ExplainTree<1>, ExplainTree<2>, ExplainTree<3>,
                                         ExplainTree<4>};
  HWY_ALIGN int8_t ways[kMaxDepth + 1][kTileRows];
  std::fill_n(ways[0], kTileRows, kGoesLight);
  float* partials = tile.ClearSums(slice);
  for (const FlatTree& tree : std::span(&plan.trees[slice.first_tree], slice.trees)) {
    for (uint32_t pass = 0; pass * kPassPoints < tree.points; ++pass) {
      kByPoints[std::min<uint32_t>(tree.points - pass * kPassPoints, kPassPoints) - 1]({
          .splits = &plan.splits[tree.first_split],
          .count = tree.splits,
          .values = &plan.shap_values[tree.FirstValue(slice.output)],
          .curves = &plan.curves[pass],
          .weights = &plan.weights[tree.first_weights + pass],
          .bins = tile.bins.data(),
          .partials = partials,
          .stack = tile.stack.data(),
          .ways = ways,
          .rows = (tile.rows + kLanes - 1) / kLanes * kLanes,
      });
    }
  }
}

}  // namespace explain_tile
