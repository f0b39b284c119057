// How threads are laid over rows, and how a kernel is launched.
//
// A block takes some neighbouring rows and one *item*, such as a slice of trees. Each of its rows
// has one or more *helpers*: threads that share that row's work. Rows come first in the block, so a
// large batch gives each warp 32 rows and the same branches, and a small one fills its lanes with
// helpers instead. The SHAP kernel's helpers alone take a warp each.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/cuda/runtime.h"
#include "models/base/host_device.h"

#define UNDERSTORY_DEVICE __device__ __forceinline__

namespace understory::cuda {

inline constexpr int kWarp = 32;
// The shared memory that every GPU gives a block by default.
inline constexpr size_t kMaxSharedBytes = 48 << 10;
// About as many threads as an H100 holds at once. Helpers beyond that would only wait their turn.
inline constexpr int64_t kBusyThreads = 1 << 18;

struct Grid {
  // Gives the rows as many helpers as a GPU has room for, in blocks of up to `threads`.
  static Grid WithHelpers(int64_t rows, int64_t items, uint32_t most_helpers, uint32_t threads) {
    const auto room = static_cast<uint32_t>(kBusyThreads / std::max<int64_t>(rows * items, 1));
    const uint32_t helpers = std::bit_floor(std::clamp(room, 1u, std::min(most_helpers, threads)));
    return {rows, items, std::min<uint32_t>(threads / helpers, std::bit_ceil<uint64_t>(rows)),
            helpers};
  }

  uint32_t threads() const { return block_rows * helpers; }

  int64_t rows = 0;
  int64_t items = 1;
  uint32_t block_rows = 128;
  uint32_t helpers = 1;
  size_t shared_bytes = 0;
};

#ifdef __CUDACC__
// One thread's place in a launch.
struct Thread {
  int64_t row;
  bool has_row;  // False in a last block's spare threads, which only come to its barriers.
  uint32_t item;
  uint32_t helper;
  uint32_t helpers;
  uint32_t block_rows;
  uint32_t row_in_block;
  char* shared;
};

template <typename Kernel>
__global__ void RunKernel(const Grid grid, const uint32_t blocks_per_item,
                          const __grid_constant__ Kernel kernel) {
  extern __shared__ __align__(16) char shared[];
  const uint32_t row_in_block = threadIdx.x % grid.block_rows;
  const int64_t row = int64_t{blockIdx.x % blocks_per_item} * grid.block_rows + row_in_block;
  if (row >= grid.rows && !requires { typename Kernel::HasBarriers; }) return;
  kernel(Thread{row, row < grid.rows, blockIdx.x / blocks_per_item, threadIdx.x / grid.block_rows,
                grid.helpers, grid.block_rows, row_in_block, shared});
}

// Queues kernel(thread). A kernel with barriers says so, with a member type HasBarriers.
template <typename Kernel>
absl::Status Launch(Stream& stream, const Grid& grid, const Kernel& kernel) {
  const int64_t blocks_per_item = (grid.rows + grid.block_rows - 1) / grid.block_rows;
  const int64_t blocks = blocks_per_item * grid.items;
  if (blocks == 0) return absl::OkStatus();
  if (blocks > INT32_MAX) return Check(cudaErrorInvalidConfiguration, "launching a kernel");
  RunKernel<<<static_cast<uint32_t>(blocks), grid.threads(), grid.shared_bytes, stream.get()>>>(
      grid, blocks_per_item, kernel);
  return Check(cudaGetLastError(), "launching a kernel");
}

// Reads a struct of the plan in 16-byte pieces, through the read-only cache.
template <typename T>
UNDERSTORY_DEVICE T ReadOnly(const T& value) {
  static_assert(alignof(T) >= sizeof(int4));
  int4 pieces[sizeof(T) / sizeof(int4)];
  for (size_t i = 0; i < sizeof(T) / sizeof(int4); ++i) {
    pieces[i] = __ldg(reinterpret_cast<const int4*>(&value) + i);
  }
  T copy;
  memcpy(&copy, pieces, sizeof(T));
  return copy;
}
#endif

}  // namespace understory::cuda
