// The finish stage: adds the slices in a fixed order, and lays the answers out row by row.
#include "kernels/cuda/launch.h"
#include "models/base/status.h"

namespace understory::cuda {
namespace {

constexpr uint32_t kFinishThreads = 256;
constexpr uint32_t kTileCells = 32;

struct SumOfTerms {
  UNDERSTORY_DEVICE float operator()(int64_t cell, int64_t row) const {
    double sum = 0;
    for (uint32_t i = sums.starts[cell]; i < sums.starts[cell + 1]; ++i) {
      sum += sums.terms[i].weight * partials[sums.terms[i].partial * pitch + row];
    }
    return static_cast<float>(sum);
  }

  DeviceCellSums sums;
  const float* partials;
  int64_t pitch;
};

struct Feature {
  UNDERSTORY_DEVICE double operator()(int64_t cell, int64_t row) const {
    return registers[results[cell] * pitch + row];
  }

  const double* registers;
  const uint32_t* results;
  int64_t pitch;
};

// Computes cells with a warp across rows, and writes them with a warp across cells, so that both
// are coalesced. A block transposes a tile in shared memory, padded to avoid bank conflicts.
template <typename T, typename Make>
struct WriteCells {
  using HasBarriers = void;

  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    auto* tile = reinterpret_cast<T(*)[kTileCells + 1]>(thread.shared);
    const int64_t first_cell = int64_t{thread.item} * kTileCells;
    const uint32_t count = std::min<int64_t>(+kTileCells, width - first_cell);
    const bool is_blank = thread.has_row && pass.faults[thread.row] != kNoFault &&
                          pass.parts[pass.PartOf(thread.row)].keeps_answers;
    for (uint32_t i = thread.helper; thread.has_row && i < count; i += thread.helpers) {
      tile[thread.row_in_block][i] = is_blank ? kMissing : make(first_cell + i, thread.row);
    }
    __syncthreads();
    const int64_t first_row = thread.row - thread.row_in_block;
    const uint32_t all = count * std::min<int64_t>(thread.block_rows, pass.rows - first_row);
    for (uint32_t i = threadIdx.x; i < all; i += blockDim.x) {
      cells[(first_row + i / count) * width + first_cell + i % count] = tile[i / count][i % count];
    }
  }

  Make make;
  DevicePass pass;
  T* cells;
  int64_t width;
};

template <typename T, typename Make>
absl::Status Write(Stream& stream, const DevicePass& pass, T* cells, int64_t width, Make make) {
  const auto block_rows = std::bit_ceil<uint32_t>(std::min<int64_t>(pass.rows, kWarp));
  const Grid grid{pass.rows, (width + kTileCells - 1) / kTileCells, block_rows,
                  std::min(kFinishThreads / block_rows, kTileCells),
                  block_rows * (kTileCells + 1) * sizeof(T)};
  return Launch(stream, grid, WriteCells<T, Make>{make, pass, cells, width});
}

}  // namespace

absl::Status LaunchFinish(Stream& stream, const DevicePass& pass) {
  if (pass.task == Task::kTransform) {
    return Write(stream, pass, pass.features, pass.shape.features,
                 Feature{pass.registers, pass.steps.results, pass.pitch});
  }
  if (pass.task != Task::kExplain) return absl::OkStatus();
  RETURN_IF_ERROR(Write(stream, pass, pass.pairs, pass.shape.pairs,
                        SumOfTerms{pass.explainer.pair_cells, pass.partials, pass.pitch}));
  return Write(stream, pass, pass.contributions, pass.shape.outputs * pass.shape.contributors,
               SumOfTerms{pass.explainer.contributions, pass.partials, pass.pitch});
}

}  // namespace understory::cuda
