#include "kernels/cuda/runtime.h"

#include <algorithm>

#include "absl/log/log.h"
#include "kernels/cuda/cuda.h"
#include "models/base/status.h"

namespace understory::cuda {
namespace {

constexpr int kOldestCapability = 75;  // That of the PTX; see tools/bazel/rules.bzl.

// For calls made while cleaning up, whose failure has nobody to go to.
void Log(cudaError_t result, const char* action) {
  if (result == cudaErrorCudartUnloading) return;  // The process is ending.
  if (const absl::Status status = Check(result, action); !status.ok()) {
    LOG(WARNING) << status.message();
  }
}

template <typename... Parts>
absl::Status NoGpu(const Parts&... cause) {
  return absl::UnavailableError(absl::StrCat("no GPU can be used: ", cause...));
}

// cudaFree waits for every stream, and a pool's calls for just one. Some virtual GPUs have no pool.
bool HasPool() {
  int supported = 0;
  cudaDeviceGetAttribute(&supported, cudaDevAttrMemoryPoolsSupported, 0);
  return supported != 0;
}

cudaError_t AndWait(cudaError_t result) {
  return result == cudaSuccess ? cudaStreamSynchronize(cudaStreamPerThread) : result;
}

}  // namespace

absl::Status Check(cudaError_t result, const char* action) {
  if (result == cudaSuccess) return absl::OkStatus();
  // The runtime also keeps the error for this thread's next launch to find, which would be wrong.
  static_cast<void>(cudaGetLastError());
  if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorJitCompilerNotFound ||
      result == cudaErrorJitCompilationDisabled) {
    return NoGpu("this build has no code for the card, and the driver would not compile any; ",
                 "run ./dev build on this host, or use the archive from ./dev package");
  }
  return {result == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                              : absl::StatusCode::kInternal,
          absl::StrCat("CUDA failed while ", action, ": ", cudaGetErrorString(result))};
}

absl::StatusOr<std::string> FindGpu() {
  int version = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0) {
    return absl::UnavailableError(absl::StrCat(
        kNoDriver, "; install driver 580 or later, or add the folder of its libcuda.so.1 ",
        "to LD_LIBRARY_PATH"));
  }
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  static_cast<void>(cudaGetLastError());
  if (result != cudaSuccess && version < CUDART_VERSION) {
    return NoGpu("the NVIDIA driver is too old, being for CUDA ", version / 1000, ".",
                 version % 1000 / 10, "; install driver 580 or later");
  }
  if (result == cudaErrorNoDevice) return absl::UnavailableError(kNoCard);
  if (result != cudaSuccess) return NoGpu(cudaGetErrorString(result));
  cudaDeviceProp card;
  RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&card, 0), "describing the GPU"));
  if (10 * card.major + card.minor >= kOldestCapability) return card.name;
  return NoGpu("this build has no code for the ", card.name, ", whose compute capability is ",
               card.major, ".", card.minor, "; it needs 7.5 or later, as on a T4");
}

OnOurGpu::OnOurGpu() {
  if (cudaGetDevice(&before_) == cudaSuccess && before_ != 0) Log(cudaSetDevice(0), "choosing it");
}

OnOurGpu::~OnOurGpu() {
  if (before_ != 0) Log(cudaSetDevice(before_), "going back to the caller's GPU");
}

void Buffer::Free::operator()(void* data) const {
  const OnOurGpu chosen;
  Log(memory == Memory::kPinned                ? cudaFreeHost(data)
      : memory == Memory::kDevice && HasPool() ? AndWait(cudaFreeAsync(data, cudaStreamPerThread))
                                               : cudaFree(data),
      "freeing memory");
}

absl::Status Buffer::Reserve(size_t bytes) {
  if (bytes <= size_) return absl::OkStatus();
  const Memory memory = data_.get_deleter().memory;
  const bool pinned = memory == Memory::kPinned;
  const char* action = pinned ? "allocating pinned memory" : "allocating GPU memory";
  const size_t roomy = std::max(bytes, size_ + size_ / 2);  // So that little is ever outgrown.
  if (pinned && counted_.Resize(counted_.bytes() + roomy).ok()) {
    bytes = roomy;
    outgrown_.push_back(std::move(data_));
  } else {
    RETURN_IF_ERROR(At(counted_.Resize(bytes), action));
    outgrown_.clear();
    data_.reset();
  }
  const OnOurGpu chosen;
  void* data = nullptr;
  absl::Status status = Check(pinned ? cudaMallocHost(&data, bytes)
                              : memory == Memory::kDevice && HasPool()
                                  ? AndWait(cudaMallocAsync(&data, bytes, cudaStreamPerThread))
                                  : cudaMalloc(&data, bytes),
                              action);
  data_.reset(status.ok() ? data : nullptr);
  size_ = status.ok() ? bytes : 0;
  counted_.Resize(counted_.bytes() - bytes + size_).IgnoreError();  // Shrinking cannot fail.
  return status;
}

void Stream::Destroy::operator()(cudaStream_t stream) const {
  Log(cudaStreamDestroy(stream), "destroying a stream");
}
void Stream::Destroy::operator()(cudaEvent_t event) const {
  Log(cudaEventDestroy(event), "destroying an event");
}

absl::StatusOr<Stream> Stream::Create() {
  const OnOurGpu chosen;
  Stream result;
  cudaStream_t stream = nullptr;
  RETURN_IF_ERROR(
      Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"));
  result.stream_.reset(stream);
  for (auto& own : result.events_) {
    cudaEvent_t event = nullptr;
    const unsigned flags =
        &own == &result.events_.back() ? cudaEventBlockingSync : cudaEventDefault;
    RETURN_IF_ERROR(Check(cudaEventCreateWithFlags(&event, flags), "creating an event"));
    own.reset(event);
  }
  return result;
}

absl::Status Stream::Mark(Moment moment) {
  return Check(cudaEventRecord(events_[static_cast<int>(moment)].get(), get()),
               "recording an event");
}

absl::Status Stream::Copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, get()), "copying");
}

absl::Status Stream::Wait() {
  RETURN_IF_ERROR(Mark(Moment::kDone));
  return Check(cudaEventSynchronize(events_.back().get()), "waiting for the GPU");
}

absl::StatusOr<std::chrono::nanoseconds> Stream::CopyTime() const {
  std::chrono::duration<float, std::milli> total{};
  for (const int start : {0, 2}) {
    float milliseconds = 0;
    RETURN_IF_ERROR(
        Check(cudaEventElapsedTime(&milliseconds, events_[start].get(), events_[start + 1].get()),
              "timing a copy"));
    total += decltype(total)(milliseconds);
  }
  return std::chrono::duration_cast<std::chrono::nanoseconds>(total);
}

void Stream::Abandon() { Log(cudaStreamSynchronize(get()), "draining a stream"); }

}  // namespace understory::cuda
