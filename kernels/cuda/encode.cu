// The encode stage: from callers' buffers, text included, to registers and bins. A row's helpers
// share its columns and its axes. The steps between run on one, since each may need the one before.
#include "kernels/cuda/launch.h"

namespace understory::cuda {
namespace {

constexpr uint32_t kEncodeThreads = 128;

// Its atomics are on integers, which give the same result in any order.
struct Encode {
  using HasBarriers = void;

  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    const bool leads = thread.has_row && thread.helper == 0;
    if (leads) pass.faults[thread.row] = kNoFault;
    __syncthreads();
    for (int64_t i = thread.helper; thread.has_row && i < pass.steps.reads; i += thread.helpers) {
      ReadColumn(i, thread.row);
    }
    __syncthreads();
    if (leads) RunSteps(thread.row);
    if (pass.task == Task::kTransform) return;
    __syncthreads();
    for (int64_t i = thread.helper; thread.has_row && i < plan.axis_count; i += thread.helpers) {
      Bin(plan.axes[i], thread.row);
    }
  }

  UNDERSTORY_DEVICE void ReadColumn(int64_t read, int64_t row) const {
    const Step& step = pass.steps.steps[read];
    const int64_t index = pass.PartOf(row);
    const DevicePart& part = pass.parts[index];
    const Place place = part.places[read];
    const CellValue cell = ReadCell(step, plan.lookups, part.sources[place.source],
                                    part.first_row + row - part.first_in_pass, place.position);
    pass.registers[read * pass.pitch + row] = cell.value;
    uint32_t* counts = pass.counts + 2 * (index * pass.steps.reads + read);
    if (cell.problem == Problem::kMissing) atomicAdd(counts, 1);
    if (cell.problem == Problem::kUnseen) atomicAdd(counts + 1, 1);
    const Policy policy = step.rules.For(cell.problem);
    if (policy == Policy::kReject) {
      atomicMin(pass.faults + row, MakeFault(step.input, cell.problem));
    }
    if (step.rules.Uses(Policy::kFlag)) {
      pass.flags[row * pass.shape.flags + step.flag] =
          policy == Policy::kFlag ? cell.problem : Problem::kNone;
    }
  }

  UNDERSTORY_DEVICE void RunSteps(int64_t row) const {
    double* registers = pass.registers + row;
    for (int64_t i = pass.steps.reads; i < pass.steps.count; ++i) {
      const Step& step = pass.steps.steps[i];
      const double value = Evaluate(step, pass.steps.operands, plan.lookups, registers, pass.pitch);
      registers[i * pass.pitch] = value;
      const Fault fault = step.op == Op::kCheck ? FaultOfCheck(step, value) : kNoFault;
      if (fault != kNoFault) atomicMin(pass.faults + row, fault);
    }
  }

  UNDERSTORY_DEVICE void Bin(Axis axis, int64_t row) const {
    const double value = pass.registers[axis.input * pass.pitch + row];
    if (axis.reading.finite && IsInfinite(axis.reading, value)) {
      atomicMin(pass.faults + row, MakeFault(axis.column, Problem::kInfinite));
    }
    const int64_t* cuts = plan.cuts + axis.first_cut;
    const int64_t key = KeyOn(axis, value);
    const int32_t rank = Rank(axis, cuts, value, key, CountBelow(cuts, axis.cuts, key));
    for (uint32_t i = axis.first_slot; i < axis.first_slot + axis.slots; ++i) {
      pass.bins[i * pass.pitch + row] = axis.categorical
                                            ? CategoricalBin(plan.slots[i], plan.tables, rank)
                                            : NumericBin(plan.slots[i], rank);
    }
  }

  DevicePlan plan;
  DevicePass pass;
};

struct CheckFinite {
  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    if (!std::isfinite(ReadNumber(cells, thread.row, thread.item).real)) *found = 1;
  }

  Cells cells;
  int64_t* found;
};

struct Nothing {
  UNDERSTORY_DEVICE void operator()(Thread /*thread*/) const {}
};

}  // namespace

absl::Status LaunchNothing(Stream& stream) { return Launch(stream, {1}, Nothing{}); }

absl::Status LaunchCheckFinite(Stream& stream, const Cells& cells, int64_t rows, int64_t* found) {
  return Launch(stream, {rows, cells.width}, CheckFinite{cells, found});
}

absl::Status LaunchEncode(Stream& stream, const DevicePlan& plan, const DevicePass& pass) {
  const auto helpers = std::clamp<int64_t>(pass.steps.reads, 1, kEncodeThreads);
  return Launch(stream, Grid::WithHelpers(pass.rows, 1, helpers, kEncodeThreads),
                Encode{plan, pass});
}

}  // namespace understory::cuda
