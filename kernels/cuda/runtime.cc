#include "kernels/cuda/runtime.h"

#include "absl/log/log.h"
#include "models/base/status.h"

namespace understory::cuda {
namespace {

// For calls made while cleaning up, whose failure has nobody to go to.
void Log(cudaError_t result, const char* action) {
  if (result == cudaErrorCudartUnloading) return;  // The process is ending.
  if (const absl::Status status = Check(result, action); !status.ok()) {
    LOG(WARNING) << status.message();
  }
}

}  // namespace

absl::Status Check(cudaError_t result, const char* action) {
  if (result == cudaSuccess) return absl::OkStatus();
  // The runtime also keeps the error for this thread's next launch to find, which would be wrong.
  static_cast<void>(cudaGetLastError());
  if (result == cudaErrorNoKernelImageForDevice) {
    return absl::UnavailableError(
        "no GPU can be used: this build has no code for it; use the archive from ./dev package");
  }
  return {result == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                              : absl::StatusCode::kInternal,
          absl::StrCat("CUDA failed while ", action, ": ", cudaGetErrorString(result))};
}

absl::StatusOr<std::string> FindGpu() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result != cudaSuccess || count == 0) {
    static_cast<void>(cudaGetLastError());
    return absl::UnavailableError(
        absl::StrCat("no GPU can be used: ",
                     result == cudaErrorInsufficientDriver
                         ? "there is no NVIDIA driver for CUDA 13"
                         : cudaGetErrorString(result == cudaSuccess ? cudaErrorNoDevice : result)));
  }
  cudaDeviceProp properties;
  RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&properties, 0), "describing the GPU"));
  return properties.name;
}

void Buffer::Free::operator()(void* data) const {
  Log(memory == Memory::kDevice ? cudaFree(data) : cudaFreeHost(data), "freeing memory");
}

absl::Status Buffer::Reserve(size_t bytes) {
  if (bytes <= size_) return absl::OkStatus();
  const bool on_device = data_.get_deleter().memory == Memory::kDevice;
  const char* action = on_device ? "allocating GPU memory" : "allocating pinned memory";
  RETURN_IF_ERROR(At(counted_.Resize(bytes), action));
  void* data = nullptr;
  absl::Status status =
      Check(on_device ? cudaMalloc(&data, bytes) : cudaMallocHost(&data, bytes), action);
  if (!status.ok()) {
    counted_.Resize(size_).IgnoreError();  // Shrinking cannot fail.
    return status;
  }
  data_.reset(data);
  size_ = bytes;
  return absl::OkStatus();
}

void Stream::Destroy::operator()(cudaStream_t stream) const {
  Log(cudaStreamDestroy(stream), "destroying a stream");
}
void Stream::Destroy::operator()(cudaEvent_t event) const {
  Log(cudaEventDestroy(event), "destroying an event");
}

absl::StatusOr<Stream> Stream::Create() {
  Stream result;
  cudaStream_t stream = nullptr;
  RETURN_IF_ERROR(
      Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"));
  result.stream_.reset(stream);
  ASSIGN_OR_RETURN(result.event_, CreateEvent(cudaEventBlockingSync | cudaEventDisableTiming));
  for (Stopwatch& watch : result.copies_) {
    ASSIGN_OR_RETURN(watch.start, CreateEvent(cudaEventDefault));
    ASSIGN_OR_RETURN(watch.stop, CreateEvent(cudaEventDefault));
  }
  return result;
}

absl::StatusOr<Stream::Event> Stream::CreateEvent(unsigned flags) {
  cudaEvent_t event = nullptr;
  RETURN_IF_ERROR(Check(cudaEventCreateWithFlags(&event, flags), "creating an event"));
  return Event(event);
}

absl::Status Stream::Record(const Event& event) {
  return Check(cudaEventRecord(event.get(), get()), "recording an event");
}

absl::Status Stream::Copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const bool to_host = kind == cudaMemcpyDeviceToHost;
  RETURN_IF_ERROR(Record(copies_[to_host].start));
  RETURN_IF_ERROR(Check(cudaMemcpyAsync(to, from, bytes, kind, get()),
                        to_host ? "copying from the GPU" : "copying to the GPU"));
  return Record(copies_[to_host].stop);
}

absl::Status Stream::ToDevice(void* device, const void* pinned, size_t bytes) {
  return Copy(device, pinned, bytes, cudaMemcpyHostToDevice);
}

absl::Status Stream::ToHost(void* pinned, const void* device, size_t bytes) {
  return Copy(pinned, device, bytes, cudaMemcpyDeviceToHost);
}

absl::Status Stream::Wait() {
  RETURN_IF_ERROR(Record(event_));
  return Check(cudaEventSynchronize(event_.get()), "waiting for the GPU");
}

absl::StatusOr<std::chrono::nanoseconds> Stream::CopyTime() const {
  std::chrono::duration<float, std::milli> total{};
  for (const Stopwatch& watch : copies_) {
    float milliseconds = 0;
    RETURN_IF_ERROR(Check(cudaEventElapsedTime(&milliseconds, watch.start.get(), watch.stop.get()),
                          "timing a copy"));
    total += decltype(total)(milliseconds);
  }
  return std::chrono::duration_cast<std::chrono::nanoseconds>(total);
}

void Stream::Abandon() { Log(cudaStreamSynchronize(get()), "draining a stream"); }

}  // namespace understory::cuda
