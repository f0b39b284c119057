// TreeSHAP with a row in each lane. Every row visits every split, so nothing gathers or diverges.
//
// A *twig* is a split of two leaves, and a *branch* is any other split. Each branch on the path has
// a cell on the stack, [vector of rows][point][lane]. On the way down it holds the chance of
// reaching the branch, and on the way up the branch's expected value replaces that. A twig needs no
// cell: its parent's loop works it out in registers.
namespace explain_tile {

using Floats = hn::ScalableTag<float>;
using V = hn::Vec<Floats>;
using Bytes = hn::Repartition<int8_t, Floats>;
constexpr Floats kFloats;
constexpr Bytes kBytes;
constexpr size_t kLanes = hn::MaxLanes(kFloats);

enum Kind : uint8_t { kLeaf, kTwig, kBranch };

// One tree, at up to kExplainedPoints of its points.
struct Pass {
  Kind KindOf(int32_t node) const {
    return node < 0 ? kLeaf : (splits[node].if_false & splits[node].if_true) < 0 ? kTwig : kBranch;
  }

  const Split* splits;
  const float* values;  // Indexed by leaf.
  const Curve* curves;  // Offset to this pass.
  const int8_t* bins;
  size_t block_bytes;  // Of bins.
  float* partials;
  size_t pitch;
  int8_t (*ways)[kExplainedRows];  // By level.
  size_t rows;
};

// A row's way at a split takes one of three values, and so does all that follows from it. So a
// *table* holds a float for each way, in every 16 bytes of a vector, and a byte shuffle picks from
// it without using the multipliers. A way is stored as the place of its float's first byte.
constexpr int8_t PlaceOf(int way) { return static_cast<int8_t>(4 * (way & 3)); }

// Split::Way for all rows.
HWY_INLINE void FindWays(const Pass& pass, const Split& split, int8_t* HWY_RESTRICT ways) {
  const int8_t* bins = pass.bins + size_t{split.slot} * kBlockRows;
  const int8_t* above = pass.ways[split.above_level];
  const auto mask = hn::Set(kBytes, split.mask);
  const auto limit = hn::Set(kBytes, split.limit);
  const auto if_true = hn::Set(kBytes, PlaceOf(split.way_if_true));
  const auto if_false = hn::Set(kBytes, PlaceOf(-split.way_if_true));
  const auto to_here = hn::Set(kBytes, PlaceOf(split.above_way));
  const size_t block_bytes = pass.block_bytes;
  for (size_t first = 0, end = pass.pitch; first < end; first += kBlockRows, bins += block_bytes) {
    for (size_t row = 0; row < kBlockRows; row += hn::Lanes(kBytes)) {
      const auto way =
          hn::IfThenElse((hn::Load(kBytes, bins + row) & mask) > limit, if_true, if_false);
      hn::Store(hn::IfThenElseZero(hn::Load(kBytes, above + first + row) == to_here, way), kBytes,
                ways + first + row);
    }
  }
}

// The ways of one vector of rows.
class Ways {
 public:
  Ways() = default;
  HWY_INLINE explicit Ways(const int8_t* ways) {
    const auto lane = hn::Iota(kBytes, 0);
    places_ = hn::TableLookupBytes(hn::LoadDup128(kBytes, ways), hn::ShiftRight<2>(lane)) |
              (lane & hn::Set(kBytes, 3));
  }

  HWY_INLINE V Pick(V table) const {
    return hn::BitCast(kFloats, hn::TableLookupBytes(table, places_));
  }

 private:
  hn::Vec<Bytes> places_;
};

// One split's constants, as vectors or as tables.
template <int kPoints>
struct Constants {
  HWY_INLINE Constants(const Pass& pass, const Split& split, const int8_t* own_ways)
      : ways(own_ways),
        sums(pass.partials + split.accumulator * pass.pitch),
        share(hn::Set(kFloats, split.share)),
        surprises(Surprise(hn::Dup128VecFromValues(kFloats, 0, kGoesLight, 0, kGoesHeavy),
                           hn::Neg(share), hn::Set(kFloats, 1) - share)) {
    for (int q = 0; q < kPoints; ++q) {
      const Curve& curve = pass.curves[split.curve + q / kPassPoints];
      dtau[q] = hn::Set(kFloats, curve.dtau.at[q % kPassPoints]);
      chances[q] = Chance(share, hn::Set(kFloats, curve.tau.at[q % kPassPoints]), surprises);
    }
  }

  HWY_INLINE void Credit(size_t row, V slope, V factor) const {
    hn::Store(hn::MulAdd(slope, factor, hn::Load(kFloats, sums + row)), kFloats, sums + row);
  }

  const int8_t* ways;
  float* sums;
  V share;
  V surprises;         // A table.
  V chances[kPoints];  // A table for each point.
  V dtau[kPoints];
};

// Gives a parent its child's value on the way up. For each vector of rows the parent calls Start,
// then Value and Reach for each point, and then Finish.
template <int kPoints, Kind kKind>
class Child {
 public:
  HWY_INLINE Child(const Pass& pass, int32_t node, const float* cell, int8_t* /*ways*/)
      : cell_(cell), leaf_(hn::Set(kFloats, kKind == kLeaf ? pass.values[~node] : 0)) {}

  HWY_INLINE void Start(size_t /*row*/) {}
  HWY_INLINE V Value(int /*q*/, size_t at) const {
    return kKind == kLeaf ? leaf_ : hn::Load(kFloats, cell_ + at);
  }
  HWY_INLINE void Reach(int /*q*/, V /*reach*/) {}
  HWY_INLINE void Finish(size_t /*row*/) {}

 private:
  const float* cell_;
  V leaf_;
};

// Ascend for a twig. The gap between its leaves is a constant, which halves the work.
template <int kPoints>
class Child<kPoints, kTwig> {
 public:
  HWY_INLINE Child(const Pass& pass, int32_t node, const float* /*cell*/, int8_t* ways)
      : split_(pass, pass.splits[node], ways) {
    const Split& split = pass.splits[node];
    FindWays(pass, split, ways);
    const V heavy = hn::Set(kFloats, pass.values[~split.heavy()]);
    const V gap = hn::Set(kFloats, pass.values[~split.light()]) - heavy;
    for (int q = 0; q < kPoints; ++q) values_[q] = hn::MulAdd(split_.chances[q], gap, heavy);
    swings_ = split_.surprises * gap;
  }

  HWY_INLINE void Start(size_t row) {
    ways_ = Ways(split_.ways + row);
    slope_ = hn::Zero(kFloats);
  }
  HWY_INLINE V Value(int q, size_t /*at*/) const { return ways_.Pick(values_[q]); }
  HWY_INLINE void Reach(int q, V reach) { slope_ = hn::MulAdd(reach, split_.dtau[q], slope_); }
  HWY_INLINE void Finish(size_t row) { split_.Credit(row, slope_, ways_.Pick(swings_)); }

 private:
  Constants<kPoints> split_;
  V values_[kPoints];  // A table of its expected value, for each point.
  V swings_;           // A table of its surprise times the gap.
  Ways ways_;
  V slope_;
};

// Takes the branch's reach in `own`, and leaves its value there. The stack is free from `free` on.
template <int kPoints>
void Visit(const Pass& pass, int32_t node, float* own, float* free);

template <int kPoints, Kind kLight, Kind kHeavy>
HWY_NOINLINE void VisitWith(const Pass& pass, const Split& split, float* own, float* free) {
  const size_t rows = pass.rows;
  const size_t cell_size = (rows + kCellPadding) * kPoints;
  float* const light_cell = free;
  float* const heavy_cell = light_cell + (kLight == kBranch ? cell_size : 0);
  int8_t* const ways = pass.ways[split.depth() + 1];
  FindWays(pass, split, ways);
  if constexpr (kLight == kBranch || kHeavy == kBranch) {
    const Constants<kPoints> step(pass, split, ways);
    for (size_t row = 0; row < rows; row += kLanes) {
      const Ways way(ways + row);
      for (int q = 0; q < kPoints; ++q) {
        const size_t at = row * kPoints + q * kLanes;
        V light;
        V heavy;
        Descend(hn::Load(kFloats, own + at), way.Pick(step.chances[q]), light, heavy);
        if (kLight == kBranch) hn::Store(light, kFloats, light_cell + at);
        if (kHeavy == kBranch) hn::Store(heavy, kFloats, heavy_cell + at);
      }
    }
    free = heavy_cell + (kHeavy == kBranch ? cell_size : 0);
    if (kLight == kBranch) Visit<kPoints>(pass, split.light(), light_cell, free);
    if (kHeavy == kBranch) Visit<kPoints>(pass, split.heavy(), heavy_cell, free);
  }
  Child<kPoints, kLight> light(pass, split.light(), light_cell, pass.ways[split.depth() + 2]);
  Child<kPoints, kHeavy> heavy(pass, split.heavy(), heavy_cell, pass.ways[split.depth() + 3]);
  const Constants<kPoints> step(pass, split, ways);
  for (size_t row = 0; row < rows; row += kLanes) {
    const Ways way(ways + row);
    light.Start(row);
    heavy.Start(row);
    V slope = hn::Zero(kFloats);
    HWY_UNROLL(8)
    for (int q = 0; q < kPoints; ++q) {
      const size_t at = row * kPoints + q * kLanes;
      const V reach = hn::Load(kFloats, own + at);
      const V chance = way.Pick(step.chances[q]);
      V to_light;
      V to_heavy;
      Descend(reach, chance, to_light, to_heavy);
      light.Reach(q, to_light);
      heavy.Reach(q, to_heavy);
      hn::Store(Ascend(reach, chance, step.dtau[q], light.Value(q, at), heavy.Value(q, at), slope),
                kFloats, own + at);
    }
    light.Finish(row);
    heavy.Finish(row);
    step.Credit(row, slope, way.Pick(step.surprises));
  }
}

template <int kPoints>
HWY_INLINE void Visit(const Pass& pass, int32_t node, float* own, float* free) {
  static constexpr auto kByKinds = []<int... kBoth>(std::integer_sequence<int, kBoth...>) {
    return std::array{&VisitWith<kPoints, Kind{kBoth / 3}, Kind{kBoth % 3}>...};
  }(std::make_integer_sequence<int, 9>());
  const Split& split = pass.splits[node];
  kByKinds[3 * pass.KindOf(split.light()) + pass.KindOf(split.heavy())](pass, split, own, free);
}

template <int kPoints>
void ExplainTree(const Pass& pass, const Points* weights, float* stack) {
  for (size_t row = 0; row < pass.rows; row += kLanes) {
    for (int q = 0; q < kPoints; ++q) {
      hn::Store(hn::Set(kFloats, weights[q / kPassPoints].at[q % kPassPoints]), kFloats,
                stack + row * kPoints + q * kLanes);
    }
  }
  Visit<kPoints>(pass, 0, stack, stack + (pass.rows + kCellPadding) * kPoints);
}

void ExplainTile(const Plan& plan, const Slice& slice, Tile& tile) {
  static constexpr auto kByPoints = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{&ExplainTree<kLess + 1>...};
  }(std::make_integer_sequence<int, kExplainedPoints>());
  // Beyond the deepest level, two more hold a split's twigs, and one is padding for Ways' loads.
  HWY_ALIGN int8_t ways[kMaxDepth + 4][kExplainedRows];
  std::fill_n(ways[0], kExplainedRows, PlaceOf(kGoesLight));
  Pass pass{.bins = tile.bins.data(),
            .block_bytes = tile.slots * kBlockRows,
            .partials = tile.ClearSums(slice),
            .pitch = tile.pitch,
            .ways = ways,
            .rows = (tile.rows + kLanes - 1) / kLanes * kLanes};
  for (const FlatTree& tree : std::span(&plan.trees[slice.first_tree], slice.trees)) {
    pass.splits = &plan.splits[tree.first_split];
    pass.values = &plan.shap_values[tree.FirstValue(slice.output)];
    // The walk finds each split by way of another, so it would wait for them one at a time.
    for (const Split& split : std::span(pass.splits, tree.splits)) {
      hwy::Prefetch(&plan.curves[split.curve]);
    }
    for (uint32_t done = 0, points = 0; done < tree.points; done += points) {
      points = tree.points - done <= kExplainedPoints ? tree.points - done : kPassPoints;
      pass.curves = &plan.curves[done / kPassPoints];
      kByPoints[points - 1](pass, &plan.weights[tree.first_weights + done / kPassPoints],
                            tile.stack.data());
    }
  }
}

}  // namespace explain_tile
