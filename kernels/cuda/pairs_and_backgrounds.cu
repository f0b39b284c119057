// The kernels for pairs and for interventional SHAP. A thread handles one row and one slice, and
// keeps its stack in local memory.
#include <type_traits>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/thread_math.h"
#include "kernels/plan/hybrid_walk.h"
#include "models/base/status.h"

namespace understory::cuda {
namespace {

using V = float;

UNDERSTORY_HOST_DEVICE V Splat(float value) { return value; }
UNDERSTORY_HOST_DEVICE V IfIs(V way, int8_t which, V yes, V no) { return way == which ? yes : no; }
UNDERSTORY_HOST_DEVICE void AddTo(float* sums, V value) { *sums += value; }
UNDERSTORY_HOST_DEVICE V WayOf(const Split& split, const int8_t* bins, V above) {
  return split.Way(*bins, static_cast<int8_t>(above));
}

#define SHAP_STEP UNDERSTORY_HOST_DEVICE
#include "kernels/plan/pair_walk.inc"
#undef SHAP_STEP

template <int kDepth>
struct ExplainPairs {
  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    const Slice slice = pass.explainer.pairs.slices[thread.item];
    AddPairs<kDepth>(plan.forest, pass.explainer.pairs, slice, pass.bins + thread.row,
                     pass.ClearSums(slice, thread.row), pass.pitch);
  }

  DevicePlan plan;
  DevicePass pass;
};

struct AddLeaf {
  UNDERSTORY_HOST_DEVICE void operator()(const LeafVisit& at) const {
    const float* line = tables + at.table + *at.misses * at.players;
    for (int i = 0; i < at.players; ++i) {
      sums[at.accumulators[i] * pitch] += values[at.leaf] * line[i];
    }
  }

  const float* tables;
  const float* values;
  float* sums;
  int64_t pitch;
};

struct LookUpLeaves {
  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    const Slice slice = plan.slices[thread.item];
    const BackgroundView& background = pass.explainer.background;
    float* sums = pass.ClearSums(slice, thread.row);
    for (uint32_t i = slice.first_tree; i < slice.first_tree + slice.trees; ++i) {
      if (!background.has_tables[i]) continue;
      const FlatTree tree = plan.forest.trees[i];
      ForEachLeaf<1>(
          plan.forest.splits + tree.first_split, background.table_splits + tree.first_split,
          tree.splits, pass.bins + thread.row, pass.pitch, 1,
          AddLeaf{background.tables, plan.forest.shap_values + tree.FirstValue(slice.output), sums,
                  pass.pitch});
    }
  }

  DevicePlan plan;
  DevicePass pass;
};

template <int kDepth, bool kPairs>
struct WalkBackground {
  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    const DeviceExplainer& explainer = pass.explainer;
    const Slice slice = (kPairs ? explainer.pairs.slices : plan.slices)[thread.item];
    const DevicePart& part = pass.parts[pass.PartOf(thread.row)];
    const int64_t source_row = part.first_row + thread.row - part.first_in_pass;
    const WalkedRow row{
        pass.bins + thread.row,
        pass.pitch,
        explainer.unit,
        plan.link,
        pass.margins[thread.row * pass.shape.outputs + slice.output],
        part.targets == nullptr ? 0 : ReadNumber(*part.targets, source_row, slice.output).real};
    const int64_t first = slice.first_partial * pass.pitch + thread.row;
    const bool after_tables = !kPairs && explainer.unit == Unit::kMargin;
    double* sums = pass.walked + first;
    for (int64_t i = 0; i < slice.accumulators; ++i) {
      sums[i * pass.pitch] = after_tables ? pass.partials[first + i * pass.pitch] : 0;
    }
    HybridWalk<kDepth, kPairs> walk(plan.forest, explainer.background, explainer.pairs, row, sums,
                                    pass.pitch);
    for (int64_t other = 0; other < explainer.background.rows; ++other) walk.Add(slice, other);
    for (int64_t i = 0; i < slice.accumulators; ++i) {
      pass.partials[first + i * pass.pitch] = static_cast<float>(sums[i * pass.pitch]);
    }
  }

  DevicePlan plan;
  DevicePass pass;
};

// Calls `launch` with the smallest sufficient stack depth, as a constant. The size matters, since
// the driver keeps the largest one yet launched for every thread that the GPU can hold.
template <typename Launch>
absl::Status WithStackFor(const DevicePlan& plan, const Launch& launch) {
  if (plan.depth <= 24) return launch(std::integral_constant<int, 24>());
  if (plan.depth <= 64) return launch(std::integral_constant<int, 64>());
  return launch(std::integral_constant<int, kMaxDepth>());
}

template <bool kPairs>
absl::Status LaunchWalk(Stream& stream, int64_t slices, const DevicePlan& plan,
                        const DevicePass& pass) {
  return WithStackFor(plan, [&](auto depth) {
    return stream.Launch({pass.rows, slices},
                         WalkBackground<decltype(depth)::value, kPairs>{plan, pass});
  });
}

}  // namespace

absl::Status LaunchIntervene(Stream& stream, const DevicePlan& plan, const DevicePass& pass) {
  if (pass.explainer.unit == Unit::kMargin) {
    RETURN_IF_ERROR(stream.Launch({pass.rows, plan.slice_count}, LookUpLeaves{plan, pass}));
  }
  return LaunchWalk<false>(stream, pass.explainer.walks ? plan.slice_count : 0, plan, pass);
}

absl::Status LaunchPairs(Stream& stream, const DevicePlan& plan, const DevicePass& pass) {
  const int64_t slices = pass.explainer.pairs.slice_count;
  if (pass.explainer.background.rows > 0) return LaunchWalk<true>(stream, slices, plan, pass);
  return WithStackFor(plan, [&](auto depth) {
    return stream.Launch({pass.rows, slices}, ExplainPairs<decltype(depth)::value>{plan, pass});
  });
}

}  // namespace understory::cuda
