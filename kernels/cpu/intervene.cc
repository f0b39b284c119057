// Interventional SHAP: tables where there are any, and walks, one row at a time, for the rest.
#include "kernels/cpu/tile.h"
#include "kernels/plan/hybrid_walk.h"

namespace understory::cpu {
namespace {

constexpr int64_t kRowsBetweenPauses = 64;  // These are background rows.

template <bool kPairs>
bool WalkRows(const Plan& plan, const Explainer& explainer, const Slice& slice, Tile& tile,
              float* partials, Pause pause) {
  const TreesView trees = plan.View(kInPlace);
  const BackgroundView background = explainer.background->View(kInPlace);
  const PairView pairs = kPairs ? explainer.pairs->View(kInPlace) : PairView();
  for (int in_tile = 0; in_tile < tile.rows; ++in_tile) {
    const size_t at = size_t{slice.output} * kTileRows + in_tile;
    const WalkedRow row{&tile.bins[in_tile], kTileRows,        explainer.unit,
                        plan.link,           tile.margins[at], tile.targets[at]};
    tile.walked.assign(slice.accumulators, 0);
    HybridWalk<kMaxDepth, kPairs> walk(trees, background, pairs, row, tile.walked.data(), 1);
    for (int64_t other = 0; other < background.rows; ++other) {
      if (other % kRowsBetweenPauses == 0 && !pause()) return false;
      walk.Add(slice, other);
    }
    for (size_t i = 0; i < slice.accumulators; ++i) {
      partials[i * kTileRows + in_tile] += static_cast<float>(tile.walked[i]);
    }
  }
  return true;
}

}  // namespace

bool Intervene(const Plan& plan, const Explainer& explainer, const Slice& slice, Tile& tile,
               Pause pause) {
  float* sums = tile.ClearSums(slice);
  if (explainer.unit == Unit::kMargin) {
    Vectorised().look_up_leaves(plan, *explainer.background, slice, tile);
  }
  return !explainer.walks() || WalkRows<false>(plan, explainer, slice, tile, sums, pause);
}

bool IntervenePairs(const Plan& plan, const Explainer& explainer, const Slice& slice, Tile& tile,
                    Pause pause) {
  return WalkRows<true>(plan, explainer, slice, tile, tile.ClearSums(slice), pause);
}

}  // namespace understory::cpu
