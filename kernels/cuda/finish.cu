// The finish stage: adds the slices in a fixed order, and lays the answers out row by row.
#include <thrust/fill.h>
#include <thrust/tabulate.h>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/with_thrust.h"

namespace understory::cuda {
namespace {

// One thread for each row and CellSum.
struct SumCells {
  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    const CellSum cell_sum = sums.cell_sums[thread.item];
    double sum = 0;
    for (uint32_t i = 0; i < cell_sum.terms; ++i) {
      const CellTerm term = sums.terms[cell_sum.first_term + i];
      sum += term.weight * partials[term.partial * pitch + thread.row];
    }
    cells[thread.row * width + cell_sum.cell] = static_cast<float>(sum);
  }

  DeviceCellSums sums;
  const float* partials;
  int64_t pitch;
  float* cells;
  int64_t width;
};

// Element `index` of the [row][feature] answer.
struct FeatureAt {
  UNDERSTORY_HOST_DEVICE double operator()(int64_t index) const {
    return registers[results[index % features] * pitch + index / features];
  }

  const double* registers;
  const uint32_t* results;
  int64_t features;
  int64_t pitch;
};

}  // namespace

absl::Status LaunchClear(Stream& stream, const Buffer& scratch, const DevicePass& pass) {
  return WithThrust(stream, scratch, [&](const auto& policy) {
    thrust::fill_n(policy, pass.faults, pass.rows, Fault{kNoFault});
    thrust::fill_n(policy, pass.counts, 2 * pass.part_count * pass.steps.reads, 0u);
    const int64_t cells = pass.shape.outputs * pass.shape.contributors;
    if (pass.task == Task::kExplain && pass.explainer.contributions.count < cells) {
      thrust::fill_n(policy, pass.contributions, pass.rows * cells, 0.0f);
    }
  });
}

absl::Status LaunchFinish(Stream& stream, const Buffer& scratch, const DevicePass& pass) {
  if (pass.task == Task::kTransform) {
    return WithThrust(stream, scratch, [&](const auto& policy) {
      thrust::tabulate(
          policy, pass.features, pass.features + pass.rows * pass.shape.features,
          FeatureAt{pass.registers, pass.steps.results, pass.shape.features, pass.pitch});
    });
  }
  if (pass.task != Task::kExplain) return absl::OkStatus();
  const auto gather = [&](const DeviceCellSums& sums, float* cells, int64_t width) {
    return stream.Launch({pass.rows, sums.count},
                         SumCells{sums, pass.partials, pass.pitch, cells, width});
  };
  RETURN_IF_ERROR(gather(pass.explainer.pair_cells, pass.pairs, pass.shape.pairs));
  return gather(pass.explainer.contributions, pass.contributions,
                pass.shape.outputs * pass.shape.contributors);
}

}  // namespace understory::cuda
