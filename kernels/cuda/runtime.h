// Wraps every use of the CUDA runtime. Each call's result is checked and returned as a status:
// RESOURCE_EXHAUSTED when memory runs out, UNAVAILABLE if no GPU suits, and INTERNAL otherwise.
#pragma once

#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "models/base/budget.h"
#include "models/base/host_device.h"

#ifdef __CUDACC__
#define UNDERSTORY_DEVICE __device__ __forceinline__
#else
#define UNDERSTORY_DEVICE inline
#endif

#ifdef UNDERSTORY_CUDA_ON_HOST
#include "kernels/cuda/emulator.h"
#endif

namespace understory::cuda {

// The shared memory that every GPU gives a block by default.
inline constexpr size_t kMaxSharedBytes = 48 << 10;

absl::Status Check(cudaError_t result, const char* action);

// The name of the first GPU, which is the one that is used; UNAVAILABLE if there is none.
absl::StatusOr<std::string> FindGpu();

enum class Memory : uint8_t { kDevice, kPinned };

// What each kind of memory counts against. Either may be null.
struct Budgets {
  std::shared_ptr<Budget> device;
  std::shared_ptr<Budget> pinned;
};

// Uninitialised memory that only grows.
class Buffer {
 public:
  Buffer() : Buffer(Memory::kDevice) {}
  explicit Buffer(Memory memory, const Budgets& budgets = {})
      : counted_(memory == Memory::kDevice ? budgets.device : budgets.pinned),
        data_(nullptr, Free{memory}) {}
  explicit Buffer(const Budgets& budgets) : Buffer(Memory::kDevice, budgets) {}

  // Growing loses the contents, and no queued work may still be using them.
  absl::Status Reserve(size_t bytes);

  template <typename T = char>
  T* data() const {
    return static_cast<T*>(data_.get());
  }
  size_t size() const { return size_; }

 private:
  struct Free {
    void operator()(void* data) const;
    Memory memory;
  };

  Reservation counted_;
  std::unique_ptr<void, Free> data_;
  size_t size_ = 0;
};

// One thread's place in a launch.
struct Thread {
  int64_t row;
  int64_t item;  // The index of the step, axis, slice or cell that the thread handles.
  int index;     // Within its block.
  char* shared;
};

struct Grid {
  int64_t rows = 0;
  int64_t items = 1;
  int block = 128;  // A block has this many rows of one item.
  size_t shared_bytes = 0;
};

// A queue of copies and kernels. Memory that they use must stay until Wait returns.
class Stream {
 public:
  static absl::StatusOr<Stream> Create();

  absl::Status ToDevice(void* device, const void* pinned, size_t bytes);
  absl::Status ToHost(void* pinned, const void* device, size_t bytes);

  // Queues kernel(thread) for each row and item. Threads must not depend on one another. Call
  // it from .cu files alone.
  template <typename Kernel>
  absl::Status Launch(const Grid& grid, const Kernel& kernel);

  // Sleeps on the stream's event until all that was queued is done.
  absl::Status Wait();

  // After Wait: how long the last copy in each direction took on the GPU, together.
  absl::StatusOr<std::chrono::nanoseconds> CopyTime() const;

  // Waits for the queued work after a failure, so that its memory can be reused. Errors are logged.
  void Abandon();

  cudaStream_t get() const { return stream_.get(); }

 private:
  struct Destroy {
    void operator()(cudaStream_t stream) const;
    void operator()(cudaEvent_t event) const;
  };

  using Event = std::unique_ptr<CUevent_st, Destroy>;

  struct Stopwatch {
    Event start;
    Event stop;
  };

  static absl::StatusOr<Event> CreateEvent(unsigned flags);
  absl::Status Record(const Event& event);
  absl::Status Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind);

  std::unique_ptr<CUstream_st, Destroy> stream_;
  Event event_;
  Stopwatch copies_[2];  // To the device, and to the host.
};

template <typename Kernel>
UNDERSTORY_DEVICE void RunThread(const Grid& grid, const Kernel& kernel, uint32_t block, int index,
                                 char* shared) {
  const auto blocks_per_item = static_cast<uint32_t>((grid.rows + grid.block - 1) / grid.block);
  const int64_t row = int64_t{block % blocks_per_item} * grid.block + index;
  if (row < grid.rows) kernel(Thread{row, block / blocks_per_item, index, shared});
}

#if defined(__CUDACC__) || defined(UNDERSTORY_CUDA_ON_HOST)
#ifdef __CUDACC__
template <typename Kernel>
__global__ void RunKernel(const Grid grid, const __grid_constant__ Kernel kernel) {
  extern __shared__ __align__(16) char shared[];
  RunThread(grid, kernel, blockIdx.x, threadIdx.x, shared);
}
#endif

template <typename Kernel>
absl::Status Stream::Launch(const Grid& grid, const Kernel& kernel) {
  const int64_t blocks = (grid.rows + grid.block - 1) / grid.block * grid.items;
  if (blocks == 0) return absl::OkStatus();
  if (blocks > INT32_MAX) return Check(cudaErrorInvalidConfiguration, "launching a kernel");
#ifdef __CUDACC__
  RunKernel<<<static_cast<uint32_t>(blocks), grid.block, grid.shared_bytes, get()>>>(grid, kernel);
#else
  emulator::Launch(get(), blocks, grid.block, grid.shared_bytes,
                   [=](uint32_t block, int index, char* shared) {
                     RunThread(grid, kernel, block, index, shared);
                   });
#endif
  return Check(cudaGetLastError(), "launching a kernel");
}
#endif

// Integer atomics give the same result in any order, which floating-point ones would not.
#ifdef __CUDACC__
UNDERSTORY_DEVICE void AtomicIncrement(uint32_t& count) { atomicAdd(&count, 1); }
UNDERSTORY_DEVICE void AtomicLower(uint32_t& value, uint32_t to) { atomicMin(&value, to); }
#else
inline void AtomicIncrement(uint32_t& count) { ++count; }
inline void AtomicLower(uint32_t& value, uint32_t to) { value = to < value ? to : value; }
#endif

}  // namespace understory::cuda
