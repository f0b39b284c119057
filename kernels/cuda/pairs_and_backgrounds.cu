// The kernels for pairs and for interventional SHAP. A thread handles one row and one slice, and
// keeps its stack in local memory.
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

// Holds a thread's row and its sums for one slice, for WalkBackground and WalkHybrids. The sums are
// float64 until Finish writes them to the partials.
class Walker {
 public:
  UNDERSTORY_DEVICE Walker(const DevicePlan& plan, const DevicePass& pass, const Slice& slice,
                           int64_t row, bool after_tables)
      : row_(RowOf(plan, pass, slice.output, row)),
        partials_(pass.partials + slice.first_partial * pass.pitch + row),
        sums_(pass.walked + slice.first_partial * pass.pitch + row),
        end_(slice.accumulators * pass.pitch) {
    for (int64_t at = 0; at < end_; at += row_.pitch) sums_[at] = after_tables ? partials_[at] : 0;
  }

  UNDERSTORY_DEVICE const WalkedRow& row() const { return row_; }
  UNDERSTORY_DEVICE double* sums() const { return sums_; }
  UNDERSTORY_DEVICE void Finish() const {
    for (int64_t at = 0; at < end_; at += row_.pitch) partials_[at] = static_cast<float>(sums_[at]);
  }

 private:
  static UNDERSTORY_DEVICE WalkedRow RowOf(const DevicePlan& plan, const DevicePass& pass,
                                           uint32_t output, int64_t row) {
    const DevicePart& part = pass.parts[pass.PartOf(row)];
    const int64_t source_row = part.first_row + row - part.first_in_pass;
    return {pass.bins + row,
            pass.pitch,
            pass.explainer.unit,
            plan.link,
            pass.margins[row * pass.shape.outputs + output],
            part.targets == nullptr ? 0 : ReadNumber(*part.targets, source_row, output).real};
  }

  const WalkedRow row_;
  float* const partials_;
  double* const sums_;
  const int64_t end_;
};

template <int kDepth>
struct WalkBackground {
  // Each level holds a float for each background row, so deep trees take fewer at a time.
  static constexpr int kOthers = kDepth <= 24 ? 32 : kDepth <= 64 ? 8 : 2;

  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    const BackgroundView& background = pass.explainer.background;
    const Slice slice = plan.slices[thread.item];
    const bool after_tables = pass.explainer.unit == Unit::kMargin;
    const Walker walker(plan, pass, slice, thread.row, after_tables);
    typename BackgroundWalk<1, kOthers>::Level levels[kDepth + 1] = {};
    BackgroundWalk<1, kOthers> walk(plan.forest, background, levels);
    for (int64_t first = 0; first < background.rows; first += kOthers) {
      walk.Choose(first, &walker.row(), 1, slice.output);
      for (uint32_t i = slice.first_tree; i < slice.first_tree + slice.trees; ++i) {
        if (!after_tables || !background.has_tables[i]) {
          walk.Add(plan.forest.trees[i], walker.sums());
        }
      }
    }
    walker.Finish();
  }

  DevicePlan plan;
  DevicePass pass;
};

template <int kDepth>
struct WalkHybrids {
  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    const DeviceExplainer& explainer = pass.explainer;
    const Slice slice = explainer.pairs.slices[thread.item];
    const Walker walker(plan, pass, slice, thread.row, false);
    HybridWalk<kDepth> walk(plan.forest, explainer.background, explainer.pairs, walker.row(),
                            walker.sums(), pass.pitch);
    for (int64_t other = 0; other < explainer.background.rows; ++other) walk.Add(slice, other);
    walker.Finish();
  }

  DevicePlan plan;
  DevicePass pass;
};

// Launches the kernel with the smallest stack that is deep enough. The size matters, since the
// driver keeps the largest one yet launched for every thread that the GPU can hold.
template <template <int> typename Kernel>
absl::Status LaunchWithStack(Stream& stream, int64_t slices, const DevicePlan& plan,
                             const DevicePass& pass) {
  const Grid grid{pass.rows, slices};
  if (plan.depth <= 24) return Launch(stream, grid, Kernel<24>{plan, pass});
  if (plan.depth <= 64) return Launch(stream, grid, Kernel<64>{plan, pass});
  return Launch(stream, grid, Kernel<kMaxDepth>{plan, pass});
}

}  // namespace

absl::Status LaunchIntervene(Stream& stream, const DevicePlan& plan, const DevicePass& pass) {
  if (pass.explainer.unit == Unit::kMargin) {
    RETURN_IF_ERROR(Launch(stream, {pass.rows, plan.slice_count}, LookUpLeaves{plan, pass}));
  }
  return LaunchWithStack<WalkBackground>(stream, pass.explainer.walks ? plan.slice_count : 0, plan,
                                         pass);
}

absl::Status LaunchPairs(Stream& stream, const DevicePlan& plan, const DevicePass& pass) {
  const int64_t slices = pass.explainer.pairs.slice_count;
  return pass.explainer.background.rows > 0
             ? LaunchWithStack<WalkHybrids>(stream, slices, plan, pass)
             : LaunchWithStack<ExplainPairs>(stream, slices, plan, pass);
}

}  // namespace understory::cuda
