// Runs the kernels for interventional SHAP and pairs, which compare rows with a background. The
// tile must have only one block.
#include "kernels/cpu/tile.h"
#include "kernels/plan/hybrid_walk.h"

namespace understory::cpu {

bool Intervene(const Plan& plan, const Explainer& explainer, Tile& tile, Pause pause) {
  for (const Slice& slice : plan.slices) {
    if (!pause()) return false;
    tile.ClearSums(slice);
    if (explainer.unit != Unit::kMargin) continue;
    Vectorised().look_up_leaves(plan, *explainer.background, slice, tile);
  }
  if (!explainer.walks()) return true;
  const size_t size = plan.partials() * kBlockRows;
  std::copy_n(tile.partials.begin(), size, tile.walked.begin());
  // The pairs' weights are slow to work out, and are the same for the slices of one output.
  for (std::span<const Slice> left = plan.slices; !left.empty();) {
    size_t count = 1;
    while (count < left.size() && left[count].output == left[0].output) ++count;
    if (!Vectorised().walk_background(plan, explainer, left.first(count), tile, pause)) {
      return false;
    }
    left = left.subspan(count);
  }
  std::copy_n(tile.walked.begin(), size, tile.partials.begin());
  return true;
}

bool IntervenePairs(const Plan& plan, const Explainer& explainer, const Slice& slice, Tile& tile,
                    Pause pause) {
  constexpr int64_t kOthersBetweenPauses = 64;
  const TreesView trees = plan.View(kInPlace);
  const BackgroundView background = explainer.background->View(kInPlace);
  const PairView pairs = explainer.pairs->View(kInPlace);
  float* partials = tile.ClearSums(slice);
  for (int at = 0; at < tile.rows; ++at) {
    const WalkedRow row = tile.RowAt(at, slice.output, explainer.unit, plan.link);
    std::fill_n(tile.walked.begin(), slice.accumulators, 0);
    HybridWalk<kMaxDepth> walk(trees, background, pairs, row, tile.walked.data(), 1);
    for (int64_t other = 0; other < background.rows; ++other) {
      if (other % kOthersBetweenPauses == 0 && !pause()) return false;
      walk.Add(slice, other);
    }
    for (size_t i = 0; i < slice.accumulators; ++i) {
      partials[i * kBlockRows + at] = static_cast<float>(tile.walked[i]);
    }
  }
  return true;
}

}  // namespace understory::cpu
