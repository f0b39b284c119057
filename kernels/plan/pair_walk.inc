// Path-dependent pairs: the walk of shap_step.inc, in which each split also shares its term with
// the other players above it. docs/concepts/algorithm.md has the formulas.
//
// Include it after shap_step.inc, where V is one row or a vector of rows and these are declared:
//
//   V Splat(float value);
//   V WayOf(const Split& split, const int8_t* bins, V above);   Split::Way, from the slot's bins
//   V IfIs(V way, int8_t which, V yes, V no);
//   void AddTo(float* sums, V value);

// One pass of quadrature points over one tree of at most kDepth levels.
template <int kDepth>
struct PairWalk {
  SHAP_STEP V SurpriseAt(const Split& split) const {
    return Surprise(ways[split.depth() + 1], Splat(-split.share), Splat(1 - split.share));
  }

  SHAP_STEP void Down(const Split& split) {
    const V surprise = SurpriseAt(split);
    const int light = 2 * split.depth() + 2;
    for (int q = 0; q < kPassPoints; ++q) {
      Descend(cells[split.cell][q],
              Chance(Splat(split.share), Splat(curves[split.curve].tau.at[q]), surprise),
              cells[light][q], cells[light + 1][q]);
    }
  }

  SHAP_STEP V ValueOf(int32_t child, int cell, int q) const {
    return child >= 0 ? cells[cell][q] : Splat(values[~child]);
  }

  SHAP_STEP void Up(int32_t index) {
    const Split& split = splits[index];
    const Curve& curve = curves[split.curve];
    const V surprise = SurpriseAt(split);
    const int light = 2 * split.depth() + 2;
    V terms[kPassPoints];
    V lost = Splat(0);
    for (int q = 0; q < kPassPoints; ++q) {
      V slope = Splat(0);
      cells[split.cell][q] =
          Ascend(cells[split.cell][q], Chance(Splat(split.share), Splat(curve.tau.at[q]), surprise),
                 Splat(curve.dtau.at[q]), ValueOf(split.light(), light, q),
                 ValueOf(split.heavy(), light + 1, q), slope);
      terms[q] = slope * surprise * Splat(factors->index.at[q]);
      lost = MulAdd(terms[q], Splat(factors->loss.at[q]), lost);
    }
    for (uint32_t i = first_step[index]; i < first_step[index + 1]; ++i) {
      const PairStep step = steps[i];
      V gained = Splat(0);
      for (int q = 0; q < kPassPoints; ++q) {
        gained = MulAdd(terms[q], Splat(gains[step.gain].at[q]), gained);
      }
      AddTo(sums + step.accumulator * pitch, IfIs(ways[step.level], step.way, gained, lost));
    }
  }

  SHAP_STEP void Run(int32_t count, const Points& weights) {
    for (int q = 0; q < kPassPoints; ++q) cells[0][q] = Splat(weights.at[q]);
    ways[0] = Splat(kGoesLight);
    for (int32_t i = 0; i < count; ++i) {
      const Split& split = splits[i];
      ways[split.depth() + 1] = WayOf(split, bins + split.slot * pitch, ways[split.above_level]);
      open[split.depth()] = i;
      if (split.if_false >= 0 || split.if_true >= 0) {
        Down(split);
        continue;
      }
      // Every open split that is not above the next one is now complete.
      const int next_depth = i + 1 == count ? 0 : splits[i + 1].depth();
      for (int depth = split.depth(); depth >= next_depth; --depth) Up(open[depth]);
    }
  }

  V cells[2 * (kDepth + 1)][kPassPoints];
  V ways[kDepth + 1];
  int32_t open[kDepth];
  const Split* splits;
  const Curve* curves;
  const float* values;
  const uint32_t* first_step;
  const PairStep* steps;
  const Points* gains;
  const PairFactors* factors;
  const int8_t* bins;
  float* sums;
  int64_t pitch;
};

// Adds to the slice's accumulators, `sums`. A row's bins, and its accumulators, are `pitch` apart.
template <int kDepth>
SHAP_STEP void AddPairs(const TreesView& plan, const PairView& pairs, const Slice& slice,
                        const int8_t* bins, float* sums, int64_t pitch) {
  PairWalk<kDepth> walk;
  walk.steps = pairs.steps;
  walk.bins = bins;
  walk.sums = sums;
  walk.pitch = pitch;
  for (uint32_t i = 0; i < slice.trees; ++i) {
    const FlatTree& tree = plan.trees[slice.first_tree + i];
    walk.splits = plan.splits + tree.first_split;
    walk.values = plan.shap_values + tree.FirstValue(slice.output);
    walk.first_step = pairs.first_step + tree.first_split;
    for (uint32_t pass = 0; pass * kPassPoints < tree.points; ++pass) {
      walk.curves = plan.curves + pass;
      walk.gains = pairs.gains + pass;
      walk.factors = pairs.factors + tree.first_weights + pass;
      walk.Run(tree.splits, plan.weights[tree.first_weights + pass]);
    }
  }
}
