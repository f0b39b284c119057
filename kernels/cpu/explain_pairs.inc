// Path-dependent interaction values, with a row in each lane. This file supplies the vector
// operations that pair_walk.inc needs.
namespace explain_pairs {

using Floats = hn::ScalableTag<float>;
using V = hn::Vec<Floats>;
constexpr Floats kFloats;

HWY_INLINE V Splat(float value) { return hn::Set(kFloats, value); }

HWY_INLINE V IfIs(V way, int8_t which, V yes, V no) {
  return hn::IfThenElse(way == Splat(which), yes, no);
}

HWY_INLINE V WayOf(const Split& split, const int8_t* bins, V above) {
  const hn::RebindToSigned<Floats> d;
  const auto bin = hn::PromoteTo(d, hn::Load(hn::Rebind<int8_t, Floats>(), bins));
  const auto passes = (bin & hn::Set(d, split.mask)) > hn::Set(d, split.limit);
  const V if_true = Splat(split.way_if_true);
  return IfIs(above, split.above_way,
              hn::IfThenElse(hn::RebindMask(kFloats, passes), if_true, hn::Neg(if_true)), Splat(0));
}

HWY_INLINE void AddTo(float* sums, V value) {
  hn::Store(hn::Load(kFloats, sums) + value, kFloats, sums);
}

#include "kernels/plan/pair_walk.inc"

void ExplainPairs(const Plan& plan, const PairView& pairs, const Slice& slice, Tile& tile) {
  float* sums = tile.ClearSums(slice);
  for (int row = 0; row < tile.rows; row += hn::Lanes(kFloats)) {
    AddPairs<kMaxDepth>(plan.View(kInPlace), pairs, slice, &tile.bins[row], sums + row, kBlockRows);
  }
}

}  // namespace explain_pairs
