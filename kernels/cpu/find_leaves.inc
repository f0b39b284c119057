// Three ways to find the leaves of a tile's rows: by a symmetric tree's tests, by a sweep, and by
// walking. The first two also write past the last row, to the end of its block.
namespace find_leaves {

using Bytes = hn::ScalableTag<int8_t>;
using V = hn::Vec<Bytes>;
constexpr Bytes kBytes;
constexpr int kLanes = hn::MaxLanes(kBytes);
constexpr int kBlockVectors = kBlockRows / kLanes;

// Shifts each lane left, and makes its lowest bit 1 if the mask holds there.
HWY_INLINE V ShiftIn(V lanes, hn::Mask<Bytes> bit) {
  return lanes + lanes - hn::VecFromMask(kBytes, bit);
}

// Fills a block's leaves from their bits. bit_of(k, v) gives bit k for the block's vector v.
template <typename BitOf>
HWY_INLINE void JoinBits(int bits, const BitOf& bit_of, uint16_t* leaves) {
  V low[kBlockVectors];
  V high[kBlockVectors];
  for (int v = 0; v < kBlockVectors; ++v) low[v] = high[v] = hn::Zero(kBytes);
  for (; bits > 8; --bits) {
    for (int v = 0; v < kBlockVectors; ++v) high[v] = ShiftIn(high[v], bit_of(bits - 1, v));
  }
  for (; bits > 0; --bits) {
    for (int v = 0; v < kBlockVectors; ++v) low[v] = ShiftIn(low[v], bit_of(bits - 1, v));
  }
  for (int v = 0; v < kBlockVectors; ++v) {
    hn::StoreInterleaved2(low[v], high[v], kBytes, reinterpret_cast<int8_t*>(leaves + v * kLanes));
  }
}

// Runs a test on vector v of a block's rows. `bins` is the start of that block.
template <typename Test>
HWY_INLINE hn::Mask<Bytes> Passes(const Test& test, const int8_t* bins, int v) {
  const V bin = hn::Load(kBytes, bins + size_t{test.slot} * kBlockRows + v * kLanes);
  return (bin & hn::Set(kBytes, test.mask)) > hn::Set(kBytes, test.limit);
}

void OfSymmetric(const Plan& plan, const FlatTree& tree, Blocks blocks, uint16_t* leaves) {
  const Split* last = &plan.splits[tree.first_split + tree.symmetric_levels - 1];
  const auto levels = static_cast<int>(tree.symmetric_levels);
  for (int first = 0; first < blocks.rows; first += kBlockRows, blocks.bins += blocks.stride) {
    const auto bit_of = [&](int bit, int v) HWY_ATTR { return Passes(last[-bit], blocks.bins, v); };
    JoinBits(levels, bit_of, leaves + first);
  }
}

// A set has this many rows. Bit j of its byte i is row i of vector j.
constexpr int kSetRows = 8 * kLanes;

// Fills the set of the rows that pass each test.
void RunTests(std::span<const SweepTest> tests, Blocks blocks, int8_t* sets) {
  for (const SweepTest test : tests) {
    V passing = hn::Zero(kBytes);
    for (int block = (blocks.rows - 1) / kBlockRows; block >= 0; --block) {
      for (int v = kBlockVectors - 1; v >= 0; --v) {
        passing = ShiftIn(passing, Passes(test, blocks.bins + block * blocks.stride, v));
      }
    }
    hn::Store(passing, kBytes, std::exchange(sets, sets + kLanes));
  }
}

HWY_NOINLINE void TakeSteps(std::span<const SweepStep> steps, const int8_t* tests, int8_t* sets) {
  hn::Store(hn::Set(kBytes, -1), kBytes, sets + Sweeps::kAllRows * kLanes);
  hn::Store(hn::Zero(kBytes), kBytes, sets + Sweeps::kNoRows * kLanes);
  constexpr size_t kScale = kLanes / 8;
  HWY_UNROLL(2)
  for (const SweepStep& step : steps) {
    const V set = hn::OrAnd(hn::Load(kBytes, sets + step.high * kScale),
                            hn::Load(kBytes, sets + step.low * kScale),
                            hn::Load(kBytes, tests + step.passing * kScale));
    hn::Store(set, kBytes, sets + step.middle * kScale);
  }
}

// After TakeSteps, finds each row's leaf, or its exit from the top of a large tree. The tree's sets
// start at number `first_set`, with the one that sweeps.h calls P(1).
HWY_NOINLINE void OfSwept(size_t splits, int8_t* all_sets, size_t first_set, int rows,
                          uint16_t* leaves) {
  int8_t* const sets = all_sets + first_set * kLanes;
  const int bits = std::bit_width(splits);
  // Given a plain zero, GCC would fill with a string instruction, which is slow to start.
  const V none = hn::Load(kBytes, all_sets + Sweeps::kNoRows * kLanes);
  for (size_t i = 0; i < 8; ++i) hn::Store(none, kBytes, sets + (splits + i) * kLanes);
  // Plane k takes the parity of the odd multiples of 2^k first, and then of all its multiples.
  V planes[12];
  for (V& plane : planes) plane = none;
  V low[3] = {none, none, none};
  for (size_t n = 0; n < splits; n += 8) {
    const auto p = [&](size_t i) HWY_ATTR { return hn::Load(kBytes, sets + (n + i - 1) * kLanes); };
    low[0] ^= hn::Xor3(p(1), p(3), p(5)) ^ p(7);
    low[1] ^= p(2) ^ p(6);
    low[2] ^= p(4);
    planes[std::countr_zero(n + 8)] ^= p(8);
  }
  V higher = none;
  for (int k = bits - 1; k >= 3; --k) planes[k] = higher ^= planes[k];
  for (int k = 2; k >= 0; --k) planes[k] = higher ^= low[k];
  V next = hn::Set(kBytes, 1);
  for (int first = 0; first < rows; first += kBlockRows) {
    V own[kBlockVectors];
    for (V& bit : own) bit = std::exchange(next, next + next);
    JoinBits(
        bits, [&](int bit, int v) HWY_ATTR { return hn::TestBit(planes[bit], own[v]); },
        leaves + first);
  }
}

// Up to kTileRows walks to a leaf, each of one row in one tree, taken one level at a time. A split
// is seldom in the cache, so each is fetched while the other walks move.
class Walks {
 public:
  Walks(const Plan& plan, const Tile& tile) : splits_(plan.splits.data()), tile_(tile) {}

  // Starts a walk at a node, given as in Split::if_true. Its leaf will be at leaves()[index].
  HWY_INLINE void Start(uint32_t index, const FlatTree& tree, int32_t node, int row) {
    const auto bins = static_cast<uint32_t>(tile_.BinsOf(row) - tile_.bins.data());
    end_ = Move({.root = tree.first_split, .bins = bins, .index = index}, node, end_);
  }

  // Ends all the walks, and returns their leaves.
  HWY_INLINE const uint32_t* Finish() {
    const int8_t* bins = tile_.bins.data();
    for (Walk* kept = std::exchange(end_, walks_); kept != walks_;) {
      for (const Walk walk : std::span(walks_, std::exchange(kept, walks_))) {
        const Split& split = splits_[walk.split];
        const int32_t passes =
            -int32_t{split.Test(bins[size_t{split.slot} * kBlockRows + walk.bins])};
        kept = Move(walk, (split.if_true & passes) | (split.if_false & ~passes), kept);
      }
    }
    return leaves_;
  }

 private:
  struct Walk {
    uint32_t split;  // This and `root` are indices into Plan::splits.
    uint32_t root;
    uint32_t bins;  // The offset of its row's first bin in Tile::bins.
    uint32_t index;
  };

  // Keeps the walk at `to` unless the node is a leaf, and returns the next free place.
  HWY_INLINE Walk* Move(Walk walk, int32_t node, Walk* to) {
    walk.split = walk.root + (node & ~(node >> 31));
    hwy::Prefetch(splits_ + walk.split);
    leaves_[walk.index] = ~node;
    *to = walk;
    return to + (node >= 0);
  }

  const Split* const splits_;
  const Tile& tile_;
  Walk walks_[kTileRows];
  Walk* end_ = walks_;
  uint32_t leaves_[kTileRows];
};

}  // namespace find_leaves
