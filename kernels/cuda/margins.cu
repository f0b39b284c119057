// Margins. A row's helpers find its leaves, and the first adds their values in the order of the
// trees. The CPU does too, so both get the same bits, and a tied vote goes the same way.
#include "kernels/cuda/launch.h"

namespace understory::cuda {
namespace {

constexpr uint32_t kMarginThreads = 128;
constexpr uint32_t kLeavesEach = 4;  // That a helper finds between barriers.

struct SumLeaves {
  using HasBarriers = void;

  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    double* found = reinterpret_cast<double*>(thread.shared) + thread.row_in_block;
    double* margins = pass.margins + thread.row * pass.shape.outputs;
    const bool adds = thread.has_row && thread.helper == 0;
    for (int64_t i = 0; adds && i < pass.shape.outputs; ++i) margins[i] = plan.constants[i];
    for (int64_t first = 0; first < plan.term_count; first += kLeavesEach * thread.helpers) {
      const MarginTerm* terms = plan.terms + first;
      const uint32_t count =
          std::min<int64_t>(kLeavesEach * thread.helpers, plan.term_count - first);
      for (uint32_t i = thread.helper; thread.has_row && i < count; i += thread.helpers) {
        found[i * thread.block_rows] = ValueOf(terms[i], thread.row);
      }
      __syncthreads();
      for (uint32_t i = 0; adds && i < count;) {
        const uint32_t output = terms[i].output;
        double sum = margins[output];
        for (; i < count && terms[i].output == output; ++i) sum += found[i * thread.block_rows];
        margins[output] = sum;
      }
      __syncthreads();
    }
    if (adds) Finish(thread.row, margins);
  }

  UNDERSTORY_DEVICE double ValueOf(MarginTerm term, int64_t row) const {
    const FlatTree& tree = plan.forest.trees[term.tree];
    const uint32_t leaf = FindLeaf(tree, plan.forest.splits, pass.bins + row, pass.pitch);
    const double value = plan.forest.values[tree.FirstValue(term.output) + leaf];
    if (tree.first_linear < 0) return value;
    return LinearValue(plan.linear_leaves[tree.first_linear + leaf], plan.linear_terms,
                       plan.reading, pass.registers + row, pass.pitch, value);
  }

  UNDERSTORY_DEVICE void Finish(int64_t row, double* margins) const {
    const int outputs = static_cast<int>(pass.shape.outputs);
    const DevicePart& part = pass.parts[pass.PartOf(row)];
    if (part.base_margins != nullptr) {
      Rebase(*part.base_margins, part.first_row + row - part.first_in_pass, plan.intercepts,
             margins);
    }
    if (!part.keeps_answers) return;  // The host applies the link, to get the CPU's bits.
    double* predictions = pass.predictions + row * outputs;
    ApplyLink(plan.link, outputs, margins, predictions);
    for (int i = 0; pass.faults[row] != kNoFault && i < outputs; ++i) {
      margins[i] = predictions[i] = kMissing;
    }
  }

  DevicePlan plan;
  DevicePass pass;
};

}  // namespace

absl::Status LaunchMargins(Stream& stream, const DevicePlan& plan, const DevicePass& pass) {
  const auto helpers = std::clamp<int64_t>(plan.term_count / kLeavesEach, 1, kMarginThreads);
  Grid grid = Grid::WithHelpers(pass.rows, 1, helpers, kMarginThreads);
  grid.shared_bytes = grid.threads() * kLeavesEach * sizeof(double);
  return Launch(stream, grid, SumLeaves{plan, pass});
}

}  // namespace understory::cuda
