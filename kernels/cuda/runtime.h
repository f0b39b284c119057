// Wraps the CUDA runtime's devices, memory and streams. Each call's result is checked and returned
// as a status: RESOURCE_EXHAUSTED when memory runs out, UNAVAILABLE if no GPU suits, and INTERNAL
// otherwise.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "models/base/budget.h"

namespace understory::cuda {

absl::Status Check(cudaError_t result, const char* action);

// The name of the first GPU, which is the one that is used; UNAVAILABLE if there is none.
absl::StatusOr<std::string> FindGpu();

// Makes that GPU the thread's current one for a while. A host program may have chosen another.
class OnOurGpu {
 public:
  OnOurGpu();
  OnOurGpu(const OnOurGpu&) = delete;
  ~OnOurGpu();

 private:
  int before_ = 0;
};

enum class Memory : uint8_t {
  kDevice,
  kPinned,
  kHandedOut,  // On the device, for other libraries. Freeing it waits for their work too.
};

// The budgets that GPU memory and pinned host memory count against. Either may be null.
struct Budgets {
  std::shared_ptr<Budget> device;
  std::shared_ptr<Budget> pinned;
};

// Uninitialised memory that only grows.
class Buffer {
 public:
  Buffer() : Buffer(Memory::kDevice) {}
  explicit Buffer(Memory memory, const Budgets& budgets = {})
      : counted_(memory == Memory::kPinned ? budgets.pinned : budgets.device),
        data_(nullptr, Free{memory}) {}
  explicit Buffer(const Budgets& budgets) : Buffer(Memory::kDevice, budgets) {}

  // Growing loses the contents, and no queued work may still be using them. It stays within the
  // budget throughout, and holds up no other stream unless that budget leaves no choice.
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
  // Freeing pinned memory stalls the whole GPU, so what has been outgrown stays, and counts.
  std::vector<std::unique_ptr<void, Free>> outgrown_;
  size_t size_ = 0;
};

// A queue of copies and kernels. Memory that they use must stay until Wait returns.
class Stream {
 public:
  // The moments that bound a pass's copies. Wait marks the end of the download.
  enum class Moment : uint8_t { kUploading, kUploaded, kDownloading, kDone };

  static absl::StatusOr<Stream> Create();

  // Either side may be on the device or on the host.
  absl::Status Copy(void* to, const void* from, size_t bytes);
  absl::Status Mark(Moment moment);

  // Sleeps until all that was queued is done.
  absl::Status Wait();

  // After Wait: how long the marked upload and download took on the GPU, together.
  absl::StatusOr<std::chrono::nanoseconds> CopyTime() const;

  // Waits for the queued work after a failure, so that its memory can be reused. Errors are logged.
  void Abandon();

  cudaStream_t get() const { return stream_.get(); }

 private:
  struct Destroy {
    void operator()(cudaStream_t stream) const;
    void operator()(cudaEvent_t event) const;
  };

  std::unique_ptr<CUstream_st, Destroy> stream_;
  std::array<std::unique_ptr<CUevent_st, Destroy>, 4> events_;  // By Moment.
};

}  // namespace understory::cuda
