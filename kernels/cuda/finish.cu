// The finish stage: adds the slices in a fixed order, and lays the answers out row by row.

#include <thrust/fill.h>
#include <thrust/tabulate.h>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/with_thrust.h"

namespace understory::cuda {
namespace {

// One thread for each row.
struct FinishMargins {
  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    const int64_t outputs = pass.shape.outputs;
    double* margins = pass.margins + thread.row * outputs;
    for (int64_t i = 0; i < outputs; ++i) margins[i] = plan.constants[i];
    for (int64_t i = 0; i < plan.slice_count; ++i) {
      margins[plan.slices[i].output] += pass.slice_sums[i * pass.pitch + thread.row];
    }
    const DevicePart& part = pass.parts[pass.PartOf(thread.row)];
    if (part.base_margins != nullptr) {
      Rebase(*part.base_margins, part.first_row + thread.row - part.first_lane, plan.intercepts,
             margins);
    }
    ApplyLink(plan.link, static_cast<int>(outputs), margins,
              pass.predictions + thread.row * outputs);
  }

  DevicePlan plan;
  DevicePass pass;
};

// One thread for each row and credit.
struct GatherCredits {
  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    const Credit credit = plan.credits[thread.item];
    double sum = 0;
    for (uint32_t i = 0; i < credit.terms; ++i) {
      const CreditTerm term = plan.credit_terms[credit.first_term + i];
      sum += term.weight * pass.partials[term.partial * pass.pitch + thread.row];
    }
    pass.contributions[thread.row * pass.shape.outputs * pass.shape.columns +
                       credit.cell(pass.sparse)] = static_cast<float>(sum);
  }

  DevicePlan plan;
  DevicePass pass;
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

absl::Status LaunchClear(Stream& stream, const Buffer& scratch, const DevicePlan& plan,
                         const DevicePass& pass) {
  return WithThrust(stream, scratch, [&](const auto& policy) {
    thrust::fill_n(policy, pass.faults, pass.rows, Fault{kNoFault});
    thrust::fill_n(policy, pass.counts, 2 * pass.part_count * pass.steps.reads, 0u);
    const int64_t cells = pass.shape.outputs * pass.shape.columns;
    if (pass.task == Task::kExplain && plan.credit_count < cells) {
      thrust::fill_n(policy, pass.contributions, pass.rows * cells, 0.0f);
    }
  });
}

absl::Status LaunchFinish(Stream& stream, const Buffer& scratch, const DevicePlan& plan,
                          const DevicePass& pass) {
  if (pass.task == Task::kTransform) {
    return WithThrust(stream, scratch, [&](const auto& policy) {
      thrust::tabulate(
          policy, pass.features, pass.features + pass.rows * pass.shape.features,
          FeatureAt{pass.registers, pass.steps.results, pass.shape.features, pass.pitch});
    });
  }
  RETURN_IF_ERROR(stream.Launch({pass.rows}, FinishMargins{plan, pass}));
  if (pass.task != Task::kExplain) return absl::OkStatus();
  return stream.Launch({pass.rows, plan.credit_count}, GatherCredits{plan, pass});
}

}  // namespace understory::cuda
