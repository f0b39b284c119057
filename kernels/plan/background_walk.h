// Interventional SHAP by one walk of a tree for many background rows, on the CPU or GPU. It does
// what leaf tables cannot: long paths, and units in which each pair of rows has its own weight.
//
// A row *misses* a player at a node if it fails one of that player's tests on the path there. A
// pair of an explained row and a background row, or *other*, is *alive* at the node unless both
// miss the same player. Each explained row keeps one bit for each other, so a few
// instructions take all of the pairs down an edge, and the walk turns back where none is alive.
//
// Let the other miss `a` players at a leaf, and the row `b`. A live pair's worth there is the
// leaf's value times the pair's weight, over the binomial coefficient C(a + b, a). The first `a`
// players each gain an equal part of the worth, and the other `b` each lose one. Those parts are
// summed on the way up, and credited at the edge where the player was first missed.
#pragma once

#include <cstdint>

#include "kernels/plan/leaf_tables.h"
#include "kernels/plan/unit.h"

namespace understory {

// The row being explained, and the unit that its contributions are in.
struct WalkedRow {
  // What this row's contributions against one background row count for.
  UNDERSTORY_HOST_DEVICE double WeightWith(const BackgroundView& background, uint32_t output,
                                           int64_t other) const {
    const double from = background.margins[output * background.rows + other];
    return background.weights[other] * Rescale(unit, link, from, margin, target);
  }

  const int8_t* bins;
  int64_t pitch;  // The bin in slot i is bins[i * pitch].
  Unit unit;
  Link link;
  double margin;  // The row's margin for the slice's output.
  double target;  // Its label for that output, which only a loss reads.
};

// Explains kRows rows against kOthers others at a time. Loops over the rows become vector code on
// the CPU, and vanish on the GPU, where kRows is 1. No row's sums depend on the rows beside it.
// The innermost loops take Floats and Words, which may be the compiler's vectors of those.
template <int kRows, int kOthers, typename Floats = float, typename Words = uint32_t>
class BackgroundWalk {
 public:
  static constexpr int kWords = (kOthers + 31) / 32;

  template <typename T>
  struct alignas(kRows < 16 ? 4 * kRows : 64) ByRow {
    T at[kRows];
  };
  // A set of others, with a bit for each.
  struct Others {
    uint32_t words[kWords];
  };

  // The caller supplies one for each depth from 0 to the tree's, all zeroed.
  struct Level {
    // The state below the path's edge at this depth.
    ByRow<uint32_t> alive[kWords];
    ByRow<uint32_t> misses;  // All ones if the row misses the edge's player.
    ByRow<float> count;      // How many players the row misses.
    ByRow<float> lost;       // What each of those has lost at the leaves so far.
    Others passing;          // The others that pass the split's test.
    Others missing;          // The others that miss the edge's player.
    Others first_missing;    // Those that first miss it here, and are in a live pair.
    int most_missed;         // No other misses more players.
    int32_t split;
    bool outcome;

    // These are for the others that miss as many players as this level's index.
    float part;  // The leaf's value divided by that number.
    ByRow<float> inverse_binomial;
    ByRow<float> gained[kOthers];  // By each of those players, since the other missed the last.
  };

  UNDERSTORY_HOST_DEVICE BackgroundWalk(const TreesView& plan, const BackgroundView& background,
                                        Level* levels)
      : plan_(plan), background_(background), levels_(levels) {}

  // Starts on the others from `first` on, for one output and for up to kRows rows whose bins are
  // side by side.
  UNDERSTORY_HOST_DEVICE void Choose(int64_t first, const WalkedRow* rows, int count,
                                     uint32_t output) {
    first_ = first;
    output_ = output;
    bins_ = rows->bins;
    pitch_ = rows->pitch;
    Level& root = levels_[0];
    for (ByRow<uint32_t>& word : root.alive) word = {};
    for (float& inverse : root.inverse_binomial.at) inverse = 1;
    for (int i = 0; i < kOthers; ++i) {
      counts_[i] = 0;
      weights_[i] = {};
      for (int r = 0; r < count && first + i < background_.rows; ++r) {
        weights_[i].at[r] = static_cast<float>(rows[r].WeightWith(background_, output, first + i));
        root.alive[i / 32].at[r] |= 1u << i % 32;
      }
    }
  }

  // Adds one tree's contributions. Row r's accumulator i is sums[i * pitch + r], as its bins are.
  UNDERSTORY_HOST_DEVICE void Add(const FlatTree& tree, double* sums) {
    const Split* splits = plan_.splits + tree.first_split;
    const float* values = plan_.shap_values + tree.FirstValue(output_);
    Open(splits, 0, 1);
    for (int depth = 1;;) {
      const Split& split = splits[levels_[depth].split];
      const int32_t child = levels_[depth].outcome ? split.if_true : split.if_false;
      Others live;
      if (Enter(split, depth, live)) {
        if (child >= 0) {
          Open(splits, child, ++depth);
          continue;
        }
        AtLeaf(values[~child], live, depth);
        Leave(sums + split.accumulator * pitch_, depth);
      }
      while (levels_[depth].outcome) {
        if (--depth == 0) return;
        Leave(sums + splits[levels_[depth].split].accumulator * pitch_, depth);
      }
      levels_[depth].outcome = true;
    }
  }

 private:
  static constexpr int kVectors = kRows * sizeof(float) / sizeof(Floats);

  template <typename Vector, typename T>
  static UNDERSTORY_HOST_DEVICE Vector* As(ByRow<T>& rows) {
    return reinterpret_cast<Vector*>(rows.at);
  }

  static UNDERSTORY_HOST_DEVICE uint32_t LowestBit(uint64_t bits) {
#ifdef __CUDA_ARCH__
    return __ffsll(bits) - 1;
#else
    return __builtin_ctzll(bits);
#endif
  }

  // Calls visit(i) for each of these others. It takes 64 bits at a time, since the end of each loop
  // is mispredicted.
  template <typename Visit>
  static UNDERSTORY_HOST_DEVICE void ForEach(const Others& others, const Visit& visit) {
    for (int w = 0; w < kWords; w += 2) {
      uint64_t left = others.words[w];
      if constexpr (kWords > 1) left |= uint64_t{others.words[w + 1]} << 32;
      for (; left != 0; left &= left - 1) visit(32 * w + LowestBit(left));
    }
  }

  UNDERSTORY_HOST_DEVICE void Open(const Split* splits, int32_t node, int depth) {
    const Split split = splits[node];
    const int8_t* bins = background_.bins + split.slot * background_.rows + first_;
    alignas(8) char passes[32 * kWords] = {};
    for (int i = 0; i < kOthers; ++i) passes[i] = static_cast<char>(split.Test(bins[i]));
    Level& level = levels_[depth];
    for (int w = 0; w < kWords; ++w) {
      uint32_t word = 0;
      // The product gathers the lowest bits of eight bytes in its highest.
      for (int i = 0; i < 4; ++i) {
        word |= LoadAt<uint64_t>(passes, 4 * w + i) * 0x0102040810204080 >> 56 << 8 * i;
      }
      level.passing.words[w] = word;
    }
    level.split = node;
    level.outcome = false;
  }

  // Goes down the edge, and gives the others that are in a live pair. Returns false if none is.
  UNDERSTORY_HOST_DEVICE bool Enter(Split split, int depth, Others& live) {
    Level& level = levels_[depth];
    const Level& parent = levels_[depth - 1];
    const Level& above = levels_[split.above_level];
    const int8_t* bins = bins_ + split.slot * pitch_;
    const uint32_t if_true = level.outcome ? ~0u : 0;
    ByRow<uint32_t> misses;
    ByRow<float> count;
    for (int r = 0; r < kRows; ++r) {
      const uint32_t fails = (int32_t{bins[r]} & split.mask) > split.limit ? ~if_true : if_true;
      misses.at[r] = fails | above.misses.at[r];
      count.at[r] = parent.count.at[r] +
                    BitCast<float>(fails & ~above.misses.at[r] & BitCast<uint32_t>(1.0f));
    }
    level.misses = misses;
    level.count = count;
    level.lost = {};
    uint32_t any = 0;
    for (int w = 0; w < kWords; ++w) {
      const uint32_t missing = above.missing.words[w] | (level.passing.words[w] ^ if_true);
      const uint32_t* __restrict before = parent.alive[w].at;
      uint32_t* __restrict alive = level.alive[w].at;
      uint32_t word = 0;
      for (int r = 0; r < kRows; ++r) word |= alive[r] = before[r] & ~(misses.at[r] & missing);
      any |= live.words[w] = word;
      level.missing.words[w] = missing;
      level.first_missing.words[w] = missing & ~above.missing.words[w] & word;
    }
    int most = parent.most_missed;
    ForEach(level.first_missing, [&](uint32_t i) {
      const int a = ++counts_[i];
      most = a > most ? a : most;
    });
    level.most_missed = most;
    return any != 0;
  }

  UNDERSTORY_HOST_DEVICE void AtLeaf(float value, const Others& live, int depth) {
    Level& level = levels_[depth];
    const ByRow<float> count = level.count;
    Floats total[kVectors] = {};
    ByRow<float> inverse = levels_[0].inverse_binomial;
    for (int a = 1; a <= level.most_missed; ++a) {
      const auto players = static_cast<float>(a);
      for (int r = 0; r < kRows; ++r) inverse.at[r] *= players / (players + count.at[r]);
      levels_[a].inverse_binomial = inverse;
      levels_[a].part = value / players;
    }
    ForEach(live, [&](uint32_t i) {
      Level& own = levels_[counts_[i]];
      const float part = own.part;
      for (int v = 0; v < kVectors; ++v) {
        const Floats all = As<Floats>(weights_[i])[v] * As<Floats>(own.inverse_binomial)[v];
        const Floats worth =
            (As<Words>(level.alive[i / 32])[v] & 1u << i % 32) == 0 ? Floats() : all;
        total[v] += worth;
        As<Floats>(own.gained[i])[v] += worth * part;
      }
    });
    for (int v = 0; v < kVectors; ++v) {
      const Floats players = As<Floats>(level.count)[v];
      As<Floats>(level.lost)[v] = total[v] * value / (players > 1 ? players : Floats() + 1);
    }
  }

  // Comes back up the edge, and credits its player.
  UNDERSTORY_HOST_DEVICE void Leave(double* __restrict sums, int depth) {
    Level& level = levels_[depth];
    Level& parent = levels_[depth - 1];
    Floats credit[kVectors];
    for (int v = 0; v < kVectors; ++v) {
      const Floats lost = As<Floats>(level.lost)[v];
      credit[v] = lost * (As<Floats>(parent.count)[v] - As<Floats>(level.count)[v]);
      As<Floats>(parent.lost)[v] += lost;
    }
    ForEach(level.first_missing, [&](uint32_t i) {
      Floats* gained = As<Floats>(levels_[counts_[i]].gained[i]);
      Floats* before = As<Floats>(levels_[--counts_[i]].gained[i]);
      for (int v = 0; v < kVectors; ++v) {
        const Floats gain = gained[v];
        credit[v] += gain;
        before[v] += gain;
        gained[v] = Floats();
      }
    });
    ByRow<float> by_row;
    for (int v = 0; v < kVectors; ++v) As<Floats>(by_row)[v] = credit[v];
    for (int r = 0; r < kRows; ++r) sums[r] += by_row.at[r];
  }

  static_assert(kOthers <= kBinsPadding);

  const TreesView plan_;
  const BackgroundView background_;
  Level* const levels_;
  int64_t first_ = 0;
  uint32_t output_ = 0;
  const int8_t* bins_ = nullptr;
  int64_t pitch_ = 0;
  ByRow<float> weights_[kOthers];
  int counts_[kOthers];  // How many players each other misses.
};

}  // namespace understory
