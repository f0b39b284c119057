// The functions that launch the GPU's kernels, and their arguments. All pointers here are to device
// memory, and own nothing. A launch only queues work, so the memory must last until Stream::Wait.
//
// Working arrays are [item][row], with items `pitch` apart, so adjacent threads read adjacent
// addresses. grid.h says how threads are laid over the rows.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/cuda/grid.h"
#include "kernels/cuda/tours.h"
#include "kernels/fit/counter.h"
#include "kernels/plan/bins.h"
#include "kernels/plan/fault.h"
#include "kernels/plan/leaf_tables.h"
#include "kernels/plan/pair_steps.h"
#include "kernels/plan/task.h"
#include "kernels/plan/trees.h"
#include "kernels/plan/unit.h"
#include "models/batch/loan.h"
#include "models/batch/rows.h"
#include "models/forest/link.h"
#include "models/preprocessing/step.h"

namespace understory::cuda {

// A pass's pitch is its rows, times the SHAP kernel's helpers, rounded up to a multiple of this.
inline constexpr int64_t kPitchMultiple = 64;

struct DeviceSteps {
  const Step* steps;
  const Operand* operands;
  const uint32_t* results;
  int64_t count;
  int64_t reads;  // How many of the steps read columns. Those come first.
};

// One term of an output's margin: a tree that adds to it.
struct MarginTerm {
  uint32_t tree;
  uint32_t output;
};

// A Plan's arrays, resident on the GPU.
struct DevicePlan {
  Lookups lookups;
  Reading reading;
  Link link;
  int depth;
  int64_t axis_count;
  int64_t slice_count;
  int64_t term_count;
  TourSizes tours;
  const Axis* axes;
  const int64_t* cuts;
  const Slot* slots;
  const int8_t* tables;
  TreesView forest;
  const FlatLinearLeaf* linear_leaves;
  const LinearTerm* linear_terms;
  const Slice* slices;
  const double* intercepts;
  const double* constants;
  const MarginTerm* terms;
  const Move* moves;
  const uint32_t* tour_starts;
};

struct DeviceCellSums {
  const uint32_t* starts;  // [cell], and then the end: indices of terms.
  const CellTerm* terms;
};

// An Explainer's arrays on the GPU. An absent background has no rows, and absent pairs no slices.
struct DeviceExplainer {
  DeviceCellSums contributions;
  BackgroundView background;
  Unit unit;
  bool walks;
  PairView pairs;
  DeviceCellSums pair_cells;
};

// One request's rows within a pass.
struct DevicePart {
  int64_t first_in_pass;  // The index of its first row in the pass.
  int64_t first_row;      // The index of that row in its sources.
  const Cells* sources;
  const Place* places;        // One for each step that reads a column.
  const Cells* base_margins;  // Null if the request has none.
  const Cells* targets;       // Null if the request has none.
  bool keeps_answers;         // See Results::kept.
};

// The sizes, inputs, working arrays and answers of one pass.
struct DevicePass {
  // The index of the part that holds this row of the pass.
  UNDERSTORY_HOST_DEVICE int64_t PartOf(int64_t row) const {
    int64_t part = 0;
    for (int64_t left = part_count; left > 1; left -= left / 2) {
      if (parts[part + left / 2].first_in_pass <= row) part += left / 2;
    }
    return part;
  }

  // Zeroes a row's accumulators for a slice, and returns the first.
  UNDERSTORY_HOST_DEVICE float* ClearSums(const Slice& slice, int64_t row) const {
    float* sums = partials + slice.first_partial * pitch + row;
    for (uint32_t i = 0; i < slice.accumulators; ++i) sums[i * pitch] = 0;
    return sums;
  }

  Task task;
  Shape shape;
  DeviceSteps steps;
  DeviceExplainer explainer;
  int64_t rows;
  int64_t pitch;

  const DevicePart* parts;
  int64_t part_count;

  double* registers;  // [step][row]
  int8_t* bins;       // [slot][row]
  float* partials;    // [partial][row]
  double* walked;     // [partial][row], only against a background.
  Points* stacks;     // [slice][cell][row], for the cells that are not in shared memory.

  // What goes back to the host, in the layouts of Results.
  uint32_t* counts;  // [part][step that reads a column][missing, unseen]. They come as zeros.
  Fault* faults;
  Problem* flags;
  double* features;
  double* margins;
  float* pairs;
  float* contributions;
  double* predictions;  // Only for parts that keep their answers.
};

// The bytes of DevicePass::stacks that each row needs for each slice; zero for shallow trees.
int64_t StackBytes(const TourSizes& tours);
// For LaunchExplain. Its rows times its helpers are at most `most_columns`. See Options for
// `warps`.
Grid ExplainGrid(const DevicePlan& plan, int64_t rows, int64_t most_columns, int warps);

// Launches an empty kernel, which fails if the build has no code for this GPU.
absl::Status LaunchNothing(Stream& stream);
// Sets `found` to 1 if any of the cells is not a finite number.
absl::Status LaunchCheckFinite(Stream& stream, const Cells& cells, int64_t rows, int64_t* found);

// A pass, in order. It explains by either LaunchExplain or, against a background, LaunchIntervene.
absl::Status LaunchEncode(Stream& stream, const DevicePlan& plan, const DevicePass& pass);
absl::Status LaunchMargins(Stream& stream, const DevicePlan& plan, const DevicePass& pass);
absl::Status LaunchPairs(Stream& stream, const DevicePlan& plan, const DevicePass& pass);
absl::Status LaunchExplain(Stream& stream, const Grid& grid, const DevicePlan& plan,
                           const DevicePass& pass);
absl::Status LaunchIntervene(Stream& stream, const DevicePlan& plan, const DevicePass& pass);
absl::Status LaunchFinish(Stream& stream, const DevicePass& pass);

// It lasts as long as the process.
const GpuMemory* MemoryForLoans();

// The counter has its own stream and buffers, so a fit never takes a Workspace from requests.
absl::StatusOr<std::unique_ptr<Counter>> MakeCounter(const Budgets& budgets);

}  // namespace understory::cuda
