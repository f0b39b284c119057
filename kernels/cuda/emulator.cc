#include "kernels/cuda/emulator.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "models/base/mutex.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name):
// CUDA's names.

// As with CUDA's own, one thread at a time may use a stream.
struct CUstream_st {
  std::vector<std::function<void()>> queue;
};

struct CUevent_st {
  cudaStream_t stream = nullptr;
  size_t queued = 0;  // How much of that stream's queue comes before the event.
  std::shared_ptr<std::optional<std::chrono::steady_clock::time_point>> reached;
};

namespace understory::cuda::emulator {
namespace {

// As a float or a double this is about -1e36 or -1e294, as an index far out of range.
constexpr int kGarbage = 0xfb;

struct Allocation {
  size_t bytes;
  bool pinned;
};

Mutex allocations_mutex;
std::map<const char*, Allocation, std::greater<>> allocations ABSL_GUARDED_BY(allocations_mutex);
std::atomic<int64_t> total_allocations = 0;
std::atomic<int64_t> total_copies = 0;
std::atomic<int64_t> successes_left = -1;
std::atomic<bool> runs_backwards = false;
std::atomic<bool> corrupts = false;
thread_local cudaError_t last_error = cudaSuccess;

cudaError_t Fail(cudaError_t error) { return last_error = error; }
bool ShouldFail() { return successes_left.fetch_sub(1) == 0; }

cudaError_t Allocate(void** data, size_t bytes, bool pinned) {
  if (ShouldFail()) return Fail(cudaErrorMemoryAllocation);
  *data = std::memset(std::malloc(bytes), kGarbage, bytes);
  ++total_allocations;
  const MutexLock lock(allocations_mutex);
  allocations[static_cast<const char*>(*data)] = {bytes, pinned};
  return cudaSuccess;
}

bool Holds(const void* data, size_t bytes, bool pinned) {
  const auto* start = static_cast<const char*>(data);
  const MutexLock lock(allocations_mutex);
  const auto found = allocations.lower_bound(start);
  return found != allocations.end() && found->second.pinned == pinned &&
         start + bytes <= found->first + found->second.bytes;
}

cudaError_t Free(void* data, bool pinned) {
  if (!Holds(data, 0, pinned)) return Fail(cudaErrorInvalidValue);
  const MutexLock lock(allocations_mutex);
  allocations.erase(static_cast<const char*>(data));
  std::free(data);
  return cudaSuccess;
}

cudaError_t Drain(cudaStream_t stream, size_t count) {
  for (size_t i = 0; i < count; ++i) stream->queue[i]();
  stream->queue.erase(stream->queue.begin(), stream->queue.begin() + count);
  return ShouldFail() ? Fail(cudaErrorLaunchFailure) : cudaSuccess;
}

}  // namespace

void Launch(cudaStream_t stream, int64_t blocks, int threads, size_t shared_bytes,
            std::function<void(uint32_t, int, char*)> kernel) {
  if (ShouldFail() || blocks < 1 || blocks > INT32_MAX || threads < 1 || threads > 1024 ||
      shared_bytes > 48 << 10) {
    Fail(cudaErrorInvalidConfiguration);
    return;
  }
  stream->queue.emplace_back([=, kernel = std::move(kernel)] {
    const bool backwards = runs_backwards;
    for (int64_t i = 0; i < blocks; ++i) {
      std::vector<char> shared(shared_bytes, static_cast<char>(kGarbage));
      for (int j = 0; j < threads; ++j) {
        kernel(backwards ? blocks - 1 - i : i, backwards ? threads - 1 - j : j, shared.data());
      }
    }
  });
}

void RunBackwards(bool backwards) { runs_backwards = backwards; }
void FailCall(int64_t successes) { successes_left = successes; }
bool FailureIsPending() { return successes_left >= 0; }
void CorruptResults(bool corrupt) { corrupts = corrupt; }
int64_t TotalAllocations() { return total_allocations; }
int64_t TotalCopies() { return total_copies; }

int64_t LiveAllocations() {
  const MutexLock lock(allocations_mutex);
  return allocations.size();
}

extern "C" {

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "emulated failure";
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return ShouldFail() ? Fail(cudaErrorNoDevice) : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  std::string_view("emulated on the host").copy(properties->name, sizeof(properties->name));
  return ShouldFail() ? Fail(cudaErrorInvalidDevice) : cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t bytes) { return Allocate(data, bytes, false); }
cudaError_t cudaMallocHost(void** data, size_t bytes) { return Allocate(data, bytes, true); }
cudaError_t cudaFree(void* data) { return Free(data, false); }
cudaError_t cudaFreeHost(void* data) { return Free(data, true); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool to_host = kind == cudaMemcpyDeviceToHost;
  if (ShouldFail() || !Holds(to, bytes, to_host) || !Holds(from, bytes, !to_host)) {
    return Fail(cudaErrorInvalidValue);
  }
  ++total_copies;
  stream->queue.emplace_back([=] {
    std::memcpy(to, from, bytes);
    if (to_host && corrupts) std::memset(static_cast<char*>(to) + bytes - 8, kGarbage, 8);
  });
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  if (ShouldFail()) return Fail(cudaErrorMemoryAllocation);
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Drain(stream, stream->queue.size());
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cudaError_t result = stream->queue.empty() ? cudaSuccess : cudaStreamSynchronize(stream);
  delete stream;
  return result;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  if (ShouldFail()) return Fail(cudaErrorMemoryAllocation);
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (ShouldFail()) return Fail(cudaErrorLaunchFailure);
  const auto reached = std::make_shared<decltype(event->reached)::element_type>();
  stream->queue.emplace_back([reached] { *reached = std::chrono::steady_clock::now(); });
  *event = {stream, stream->queue.size(), reached};
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (ShouldFail() || !start->reached || !end->reached) return Fail(cudaErrorInvalidResourceHandle);
  if (!*start->reached || !*end->reached) return Fail(cudaErrorNotReady);
  *milliseconds =
      std::chrono::duration<float, std::milli>(**end->reached - **start->reached).count();
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return event->stream == nullptr ? cudaSuccess
                                  : Drain(event->stream, std::exchange(event->queued, 0));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace understory::cuda::emulator

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
