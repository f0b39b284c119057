// The functions of CUDA's runtime that the back end, Thrust and nvcc's own stubs call.
#include <cuda_runtime_api.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "kernels/emulator/machine.h"
#include "models/base/mutex.h"

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier,performance-no-int-to-ptr):
// CUDA's names and types.

// All of the back end's PTX, which the build puts in the program.
extern "C" const char understory_ptx[];

struct CUstream_st {
  void Add(std::function<void()> work) {
    const std::scoped_lock lock(mutex);
    queue.push_back(std::move(work));
  }
  // Runs what is queued, for as long as `more` says.
  void Drain(const std::function<bool()>& more = [] { return true; }) {
    const std::scoped_lock lock(mutex);
    for (; !queue.empty() && more(); queue.pop_front()) queue.front()();
  }

  std::mutex mutex;
  std::deque<std::function<void()>> queue;
};

struct CUevent_st {
  using Time = std::optional<std::chrono::steady_clock::time_point>;

  void Await() const {
    if (stream != nullptr && !*reached) stream->Drain([&] { return !*reached; });
  }

  cudaStream_t stream = nullptr;
  std::shared_ptr<Time> reached = std::make_shared<Time>();
};

struct CUkern_st {
  bool IsOurs() const { return name.starts_with("_ZN10understory"); }

  std::string name;
  std::once_flag parsed;
  understory::emulator::Kernel kernel;
};

namespace understory::emulator {
namespace {

// Kernels register before main, and memory may be freed after it, so this is never destroyed.
struct State {
  Mutex mutex;
  Counts counts ABSL_GUARDED_BY(mutex);
  std::map<const void*, int64_t> sizes ABSL_GUARDED_BY(mutex);  // Of device memory.
  std::map<const char*, size_t, std::greater<>> pinned ABSL_GUARDED_BY(mutex);
  std::map<const void*, CUkern_st> kernels;  // By their stubs on the host.
  CUstream_st default_stream;
};

State& Shared() {
  static State& state = *new State;
  return state;
}

Machine installed;
std::atomic<int64_t> successes_left = -1;
std::atomic<bool> runs_backwards = false;
std::atomic<bool> corrupts = false;
thread_local cudaError_t last_error = cudaSuccess;
thread_local std::tuple<dim3, dim3, size_t, cudaStream_t> configuration;

cudaError_t Fail(cudaError_t error) { return last_error = error; }
bool ShouldFail() { return successes_left.fetch_sub(1) == 0; }
cudaError_t MayFail(cudaError_t error) { return ShouldFail() ? Fail(error) : cudaSuccess; }

template <typename Use>
auto Locked(const Use& use) {
  State& state = Shared();
  const MutexLock lock(state.mutex);
  return use(state.counts, state.sizes, state.pinned);
}

void Count(int64_t Counts::* what, int64_t more = 1) {
  Locked([&](Counts& counts, auto&...) { counts.*what += more; });
}

CUstream_st& StreamOf(cudaStream_t stream) {
  thread_local CUstream_st own;
  if (stream == cudaStreamPerThread) return own;
  return stream == nullptr || stream == cudaStreamLegacy ? Shared().default_stream : *stream;
}

char* OnDevice(const void* data, size_t bytes) {
  return Locate(reinterpret_cast<uintptr_t>(data), bytes);
}

// For queued work, which is checked only when it runs, since its memory may be freed meanwhile.
char* StillOnDevice(const void* data, size_t bytes) {
  char* found = OnDevice(data, bytes);
  if (found == nullptr) Fault("an address is outside the GPU's memory", "a copy");
  return found;
}

bool IsPinned(const void* data, size_t bytes) {
  return Locked([start = static_cast<const char*>(data), bytes](auto&, auto&, auto& pinned) {
    const auto found = pinned.lower_bound(start);
    return found != pinned.end() && start + bytes <= found->first + found->second;
  });
}

cudaError_t FreeOnDevice(void* data) {
  return Locked([&](Counts& counts, auto& sizes, auto&) {
    const auto entry = sizes.extract(data);
    if (entry.empty()) return Fail(cudaErrorInvalidValue);
    Free(reinterpret_cast<uintptr_t>(data));
    counts.device_bytes -= entry.mapped();
    --counts.live_allocations;
    return cudaSuccess;
  });
}

void Tally(const KernelCounts& run, KernelCounts& total) {
  for (const auto sum : {&KernelCounts::launches, &KernelCounts::instructions, &KernelCounts::loads,
                         &KernelCounts::stores, &KernelCounts::sectors_stored}) {
    total.*sum += run.*sum;
  }
  total.longest_warp = std::max(total.longest_warp, run.longest_warp);
  total.block = run.block;
  total.shared_bytes = run.shared_bytes;
}

}  // namespace

void RunBackwards(bool backwards) { runs_backwards = backwards; }
void FailCall(int64_t successes) { successes_left = successes; }
bool FailureIsPending() { return successes_left >= 0; }
void CorruptResults(bool corrupt) { corrupts = corrupt; }
void Install(const Machine& machine) { installed = machine; }

Counts Counted() {
  return Locked([](Counts& counts, auto&...) { return counts; });
}

std::vector<std::string> NeverLaunched() {
  std::vector<std::string> names;
  for (const auto& [stub, entry] : Shared().kernels) {
    if (entry.IsOurs() && entry.kernel.code.empty()) names.push_back(entry.name);
  }
  return names;
}

void ResetCounts() {
  Locked([](Counts& counts, auto&...) {
    counts = {.live_allocations = counts.live_allocations,
              .device_bytes = counts.device_bytes,
              .peak_device_bytes = counts.device_bytes};
  });
}

extern "C" {

// Errors, and the device.

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "emulated failure";
}
const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = installed.driver;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = installed.gpus;
  if (installed.driver < CUDART_VERSION) return Fail(cudaErrorInsufficientDriver);
  return *count == 0 ? Fail(cudaErrorNoDevice) : cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}
cudaError_t cudaSetDevice(int device) {
  return device == 0 ? cudaSuccess : Fail(cudaErrorInvalidDevice);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {.major = installed.capability / 10, .minor = installed.capability % 10};
  std::string_view("emulated on the host").copy(properties->name, sizeof(properties->name));
  return MayFail(cudaErrorInvalidDevice);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  static const std::map<cudaDeviceAttr, int> attributes = {{cudaDevAttrMultiProcessorCount, 2},
                                                           {cudaDevAttrMaxGridDimX, INT32_MAX},
                                                           {cudaDevAttrMemoryPoolsSupported, 1}};
  *value = attributes.at(attribute);
  return cudaSuccess;
}

// Memory.

cudaError_t cudaMallocAsync(void** data, size_t bytes, cudaStream_t /*stream*/) {
  *data = ShouldFail() ? nullptr : reinterpret_cast<void*>(Allocate(bytes));
  if (*data == nullptr) return Fail(cudaErrorMemoryAllocation);
  Locked([&](Counts& counts, auto& sizes, auto&) {
    counts.device_bytes += sizes[*data] = bytes;
    counts.peak_device_bytes = std::max(counts.peak_device_bytes, counts.device_bytes);
    ++counts.allocations;
    ++counts.live_allocations;
  });
  return cudaSuccess;
}
cudaError_t cudaMalloc(void** data, size_t bytes) { return cudaMallocAsync(data, bytes, nullptr); }

cudaError_t cudaFreeAsync(void* data, cudaStream_t /*stream*/) { return FreeOnDevice(data); }
cudaError_t cudaFree(void* data) {
  Count(&Counts::stalls);
  return FreeOnDevice(data);
}

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  *data = ShouldFail() ? nullptr : std::malloc(bytes);
  if (*data == nullptr) return Fail(cudaErrorMemoryAllocation);
  std::memset(*data, kGarbage, std::min<size_t>(bytes, 1 << 20));
  Locked([&](Counts& counts, auto&, auto& pinned) {
    pinned[static_cast<char*>(*data)] = bytes;
    ++counts.allocations;
    ++counts.live_allocations;
  });
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) {
  return Locked([&](Counts& counts, auto&, auto& pinned) {
    if (pinned.erase(static_cast<char*>(data)) == 0) return Fail(cudaErrorInvalidValue);
    std::free(data);
    ++counts.stalls;
    --counts.live_allocations;
    return cudaSuccess;
  });
}

// With several GPUs, all memory lies on the last.
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* data) {
  *attributes = {
      .type = OnDevice(data, 1) != nullptr ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered,
      .device = installed.gpus - 1};
  return cudaSuccess;
}

// As with CUDA's own, host memory that is not pinned is read at once, or written before it returns.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const bool to_host = reinterpret_cast<uintptr_t>(to) < Segment::kFirstAddress;
  const bool from_host = reinterpret_cast<uintptr_t>(from) < Segment::kFirstAddress;
  if (ShouldFail() || (to_host && from_host)) return Fail(cudaErrorInvalidValue);
  Count(&Counts::copies);
  if (to_host || from_host) {
    Count(to_host ? &Counts::bytes_to_host : &Counts::bytes_to_device, bytes);
  }
  std::string staged(static_cast<const char*>(from),
                     from_host && !IsPinned(from, bytes) ? bytes : 0);
  StreamOf(stream).Add([=, staged = std::move(staged)] {
    const void* source = !from_host       ? StillOnDevice(from, bytes)
                         : staged.empty() ? from
                                          : staged.data();
    std::memcpy(to_host ? to : StillOnDevice(to, bytes), source, bytes);
    if (to_host && corrupts && bytes >= 8) {
      std::memset(static_cast<char*>(to) + bytes - 8, kGarbage, 8);
    }
  });
  if (to_host && !IsPinned(to, bytes)) StreamOf(stream).Drain();
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  if (ShouldFail() || OnDevice(data, bytes) == nullptr) return Fail(cudaErrorInvalidValue);
  StreamOf(stream).Add([=] { std::memset(StillOnDevice(data, bytes), value, bytes); });
  return cudaSuccess;
}

// Streams and events.

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  if (ShouldFail()) return Fail(cudaErrorMemoryAllocation);
  *stream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (StreamOf(stream).queue.empty()) return cudaSuccess;
  StreamOf(stream).Drain();
  return MayFail(cudaErrorLaunchFailure);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  stream->Drain();
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  if (ShouldFail()) return Fail(cudaErrorMemoryAllocation);
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (ShouldFail()) return Fail(cudaErrorLaunchFailure);
  Count(&Counts::events);
  *event = {&StreamOf(stream)};
  event->stream->Add([reached = event->reached] { *reached = std::chrono::steady_clock::now(); });
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  event->Await();
  return MayFail(cudaErrorLaunchFailure);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!*start->reached || !*end->reached) return Fail(cudaErrorNotReady);
  *milliseconds =
      std::chrono::duration<float, std::milli>(**end->reached - **start->reached).count();
  return MayFail(cudaErrorInvalidResourceHandle);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

// Kernels.

void** __cudaRegisterFatBinary(void* /*binary*/) { return nullptr; }
void __cudaRegisterFatBinaryEnd(void** /*handle*/) {}
void __cudaUnregisterFatBinary(void** /*handle*/) {}
void __cudaRegisterVar(void** /*handle*/, ...) {}
char __cudaInitModule(void** /*handle*/) { return 1; }
void __cudaRegisterFunction(void** /*handle*/, const char* stub, char* name, ...) {
  Shared().kernels[stub].name = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  configuration = {grid, block, shared, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void* stream) {
  std::tie(*grid, *block, *shared, *static_cast<cudaStream_t*>(stream)) = configuration;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* stub) {
  *kernel = &Shared().kernels.at(stub);
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t entry, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  std::call_once(entry->parsed,
                 [&] { entry->kernel = Kernel::Parse(understory_ptx, entry->name); });
  const Kernel& kernel = entry->kernel;
  if (!installed.compiles) return Fail(cudaErrorNoKernelImageForDevice);
  if (grid.y * grid.z * block.y * block.z != 1) Fault("a launch is not flat", entry->name);
  if (ShouldFail() || grid.x < 1 || grid.x > INT32_MAX || block.x < 1 || block.x > 1024 ||
      shared_bytes + kernel.bytes[static_cast<int>(Space::kShared)] > 48 << 10) {
    return Fail(cudaErrorInvalidConfiguration);
  }
  Launch launch{&kernel, grid.x, block.x, shared_bytes};
  for (const auto [offset, size] : kernel.parameters) {
    launch.parameters.resize(offset);
    launch.parameters.append(static_cast<const char*>(*arguments++), size);
  }
  launch.backwards = runs_backwards && entry->IsOurs();  // Thrust's blocks wait for earlier ones.
  StreamOf(stream).Add([entry, launch = std::move(launch)] {
    const KernelCounts run = Run(launch);
    Locked([&](Counts& counts, auto&...) { Tally(run, counts.kernels[entry->name]); });
  });
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*stub*/) {
  *attributes = {.ptxVersion = 75};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  *blocks = 1;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace understory::emulator

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,bugprone-reserved-identifier,performance-no-int-to-ptr)
