// Implements GpuMemory, through which other libraries in the process lend arrays that are already
// on the GPU, and receive answers there.
#include "kernels/cuda/launch.h"
#include "kernels/cuda/packer.h"
#include "models/base/status.h"

namespace understory::cuda {
namespace {

// Its work goes on the calling thread's own stream, and is done before it returns.
class CudaMemory final : public GpuMemory {
 public:
  absl::Status Check(const void* address) const override {
    const OnOurGpu chosen;
    cudaPointerAttributes place;
    RETURN_IF_ERROR(cuda::Check(cudaPointerGetAttributes(&place, address), "looking at an array"));
    if (place.type == cudaMemoryTypeUnregistered) return Invalid("its data is in no GPU's memory");
    if (place.type != cudaMemoryTypeDevice || place.device == 0) return absl::OkStatus();
    return Invalid("it is on GPU ", place.device, " and the model is on GPU 0; move it, or put ",
                   "that GPU first in CUDA_VISIBLE_DEVICES");
  }

  absl::Status WaitFor(uintptr_t stream) const override {
    const OnOurGpu chosen;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): both protocols pass a stream as a number.
    return cuda::Check(cudaStreamSynchronize(reinterpret_cast<cudaStream_t>(stream)),
                       "waiting for the array's stream");
  }

  absl::Status Copy(void* to, const void* from, int64_t bytes) const override {
    const OnOurGpu chosen;
    RETURN_IF_ERROR(cuda::Check(
        cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread), "copying"));
    return cuda::Check(cudaStreamSynchronize(cudaStreamPerThread), "copying");
  }

  absl::StatusOr<std::shared_ptr<char>> Allocate(int64_t bytes) const override {
    const auto buffer = std::make_shared<Buffer>(Memory::kHandedOut);
    RETURN_IF_ERROR(buffer->Reserve(bytes));
    return std::shared_ptr<char>(buffer, buffer->data());
  }

  absl::StatusOr<bool> IsFinite(Cells cells, int64_t rows) const override {
    const OnOurGpu chosen;
    struct {
      LentCells lent;
      int64_t found = 0;
    } own{*cells.lent};
    Buffer buffer;
    RETURN_IF_ERROR(buffer.Reserve(sizeof(own)));
    auto* on_device = buffer.data<decltype(own)>();
    cells.lent = &on_device->lent;
    ASSIGN_OR_RETURN(Stream stream, Stream::Create());
    RETURN_IF_ERROR(stream.Copy(on_device, &own, sizeof(own)));
    RETURN_IF_ERROR(LaunchCheckFinite(stream, cells, rows, &on_device->found));
    RETURN_IF_ERROR(stream.Copy(&own, on_device, sizeof(own)));
    RETURN_IF_ERROR(stream.Wait());
    return own.found == 0;
  }
};

}  // namespace

const GpuMemory* MemoryForLoans() {
  static const CudaMemory& memory = *new CudaMemory;
  return &memory;
}

}  // namespace understory::cuda
