// The second half of the encode stage: converts a block's features to the bins that the trees test.
// bins.h defines axes, cuts and bins.
namespace bin {

// Up to this many cuts, comparing with each of them in vectors beats a search.
constexpr int32_t kMostScannedCuts = 32;
constexpr uint32_t kMostNarrowCuts = 2 * kMostScannedCuts;

// CountBelow for many keys, whose searches overlap instead of waiting on one another.
void CountEachBelow(const int64_t* cuts, int32_t count, const int64_t* keys, int rows,
                    int32_t* below) {
  const hn::ScalableTag<int64_t> d;
  if (count <= kMostScannedCuts) {
    constexpr int kLanes = hn::MaxLanes(d);
    constexpr int kVectors = 4;
    const hn::RebindToUnsigned<decltype(d)> wide;
    const hn::Rebind<uint32_t, decltype(d)> narrow;
    for (int row = 0; row < rows; row += kVectors * kLanes) {
      hn::Vec<decltype(d)> totals[kVectors];
      for (auto& total : totals) total = hn::Zero(d);
      for (int32_t i = 0; i < count; ++i) {
        const auto cut = hn::Set(d, cuts[i]);
        for (int v = 0; v < kVectors; ++v) {
          totals[v] -= hn::VecFromMask(d, cut < hn::Load(d, keys + row + v * kLanes));
        }
      }
      for (int v = 0; v < kVectors; ++v) {
        hn::Store(hn::TruncateTo(narrow, hn::BitCast(wide, totals[v])), narrow,
                  reinterpret_cast<uint32_t*>(below) + row + v * kLanes);
      }
    }
    return;
  }
  constexpr int kTogether = 8;
  for (int row = 0; row < rows; row += kTogether) {
    const int64_t* at[kTogether];
    std::fill_n(at, kTogether, cuts);
    for (int32_t left = count; left > 1; left -= left / 2) {
      const int64_t half = left / 2;
      for (int i = 0; i < kTogether; ++i) at[i] += half & -int64_t{at[i][half - 1] < keys[row + i]};
    }
    for (int i = 0; i < kTogether; ++i) below[row + i] = at[i] - cuts + (*at[i] < keys[row + i]);
  }
}

HWY_INLINE void NoteInfinities(const Axis& axis, const double* values, int rows, Fault* faults) {
  int64_t found = 0;
  for (int row = 0; row < rows; ++row) found += IsInfinite(axis.reading, values[row]);
  for (int row = 0; found > 0 && row < rows; ++row) {
    if (!IsInfinite(axis.reading, values[row])) continue;
    faults[row] = std::min(faults[row], MakeFault(axis.column, Problem::kInfinite));
  }
}

// The template arguments let the compiler vectorise the loops over rows, or drop them for one row.
template <bool kCategorical, bool kAlone>
void BinAxis(const Plan& plan, Axis axis, int64_t* HWY_RESTRICT keys, Block block) {
  axis.categorical = kCategorical;
  const Binning& binning = plan.binning;
  const int rows = kAlone ? 1 : block.rows;
  const double* values = &block.registers[size_t{axis.input} * kBlockRows];
  const int64_t* cuts = &binning.cuts[axis.first_cut];
  if (axis.reading.finite) NoteInfinities(axis, values, rows, block.faults);
  for (int row = 0; row < rows; ++row) keys[row] = KeyOn(axis, values[row]);
  HWY_ALIGN int32_t ranks[kBlockRows];
  if constexpr (kAlone) {
    ranks[0] = CountBelow(cuts, axis.cuts, keys[0]);
  } else {
    CountEachBelow(cuts, axis.cuts, keys, rows, ranks);
  }
  for (int row = 0; row < rows; ++row) {
    ranks[row] = Rank(axis, cuts, values[row], keys[row], ranks[row]);
  }
  for (size_t i = axis.first_slot; i < axis.first_slot + axis.slots; ++i) {
    const Slot slot = binning.slots[i];
    const int8_t* tables = binning.tables.data();
    int8_t* HWY_RESTRICT bins = &block.bins[i * kBlockRows];
    for (int row = 0; row < rows; ++row) {
      bins[row] =
          kCategorical ? CategoricalBin(slot, tables, ranks[row]) : NumericBin(slot, ranks[row]);
    }
  }
}

// BinAxis in one loop, with lanes half as wide, for a plain float32 axis of few cuts.
void BinNarrowAxis(const Plan& plan, const Axis& axis, const int32_t* cuts, Block block) {
  const hn::ScalableTag<float> floats;
  const hn::RebindToSigned<decltype(floats)> ints;
  const hn::Half<decltype(floats)> half;
  const hn::Rebind<double, decltype(half)> doubles;
  const hn::Repartition<int16_t, decltype(ints)> shorts;
  const hn::Repartition<int8_t, decltype(ints)> bytes;
  constexpr size_t kLanes = hn::MaxLanes(floats);
  const double* values = &block.registers[size_t{axis.input} * kBlockRows];
  auto infinite = hn::MaskFalse(floats);
  for (int row = 0; row < block.rows; row += 4 * kLanes) {
    hn::Vec<decltype(ints)> keys[4];
    hn::Vec<decltype(ints)> ranks[4];  // Far below zero for a missing value.
    for (size_t v = 0; v < 4; ++v) {
      const double* own = values + row + v * kLanes;
      const auto value =
          hn::Combine(floats, hn::DemoteTo(half, hn::Load(doubles, own + kLanes / 2)),
                      hn::DemoteTo(half, hn::Load(doubles, own)));
      const auto bits = hn::BitCast(ints, value + hn::Zero(floats));
      keys[v] = bits ^ (hn::BroadcastSignBit(bits) & hn::Set(ints, INT32_MAX));
      ranks[v] =
          hn::IfThenElseZero(hn::RebindMask(ints, hn::IsNaN(value)), hn::Set(ints, INT8_MIN));
      infinite = hn::Or(infinite, hn::Abs(value) == hn::Inf(floats));
    }
    for (const int32_t cut : std::span(cuts, axis.cuts)) {
      for (size_t v = 0; v < 4; ++v) {
        ranks[v] -= hn::VecFromMask(ints, keys[v] > hn::Set(ints, cut));
      }
    }
    const auto rank = hn::OrderedDemote2To(bytes, hn::OrderedDemote2To(shorts, ranks[0], ranks[1]),
                                           hn::OrderedDemote2To(shorts, ranks[2], ranks[3]));
    for (size_t i = axis.first_slot; i < axis.first_slot + axis.slots; ++i) {
      const auto missing = hn::Set(bytes, plan.binning.slots[i].missing);
      hn::Store(hn::IfThenElse(rank < hn::Zero(bytes), missing, rank + hn::Set(bytes, INT8_MIN)),
                bytes, block.bins + i * kBlockRows + row);
    }
  }
  if (axis.reading.finite && !hn::AllFalse(floats, infinite)) {
    NoteInfinities(axis, values, block.rows, block.faults);
  }
}

template <bool kAlone>
void BinAxes(const Plan& plan, const NarrowCuts& narrow, Block block) {
  HWY_ALIGN int64_t keys[kBlockRows] = {};
  for (const Axis& axis : plan.binning.axes) {
    if (axis.categorical) {
      BinAxis<true, kAlone>(plan, axis, keys, block);
    } else if (kAlone || narrow.empty() || axis.cuts > kMostNarrowCuts || !axis.reading.float32 ||
               axis.reading.zero_band != 0 || axis.zero_is_missing) {
      BinAxis<false, kAlone>(plan, axis, keys, block);
    } else {
      BinNarrowAxis(plan, axis, &narrow[axis.first_cut], block);
    }
  }
}

void Bin(const Plan& plan, const NarrowCuts& narrow, Block block) {
  (block.rows == 1 ? BinAxes<true> : BinAxes<false>)(plan, narrow, block);
}

}  // namespace bin
