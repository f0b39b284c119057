// Wraps every use of Thrust. Include it from .cu files alone.
#pragma once

#include <thrust/execution_policy.h>
#include <thrust/system/cuda/execution_policy.h>
#include <thrust/system_error.h>

#include <cstddef>
#include <exception>
#include <new>

#include "kernels/cuda/runtime.h"
#include "models/base/status.h"

namespace understory::cuda {

// Hands out a buffer piece by piece, so that Thrust never allocates GPU memory itself.
class ScratchAllocator {
 public:
  using value_type = char;

  explicit ScratchAllocator(const Buffer& scratch) : scratch_(scratch) {}

  char* allocate(std::ptrdiff_t bytes) {
    constexpr size_t kAlignment = 256;
    const size_t start = used_;
    if (start + bytes > scratch_.size()) throw std::bad_alloc();
    used_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
    ++live_;
    return scratch_.data() + start;
  }
  // The stream keeps the work in order, so memory can be handed out again at once.
  void deallocate(char* /*data*/, size_t /*bytes*/) {
    if (--live_ == 0) used_ = 0;
  }

 private:
  const Buffer& scratch_;
  size_t used_ = 0;
  int live_ = 0;
};

// Calls use(policy), where the policy queues Thrust's work on the stream, with temporary memory
// from `scratch`. Thrust's exceptions come back as statuses.
template <typename Use>
absl::Status WithThrust(Stream& stream, const Buffer& scratch, const Use& use) {
  ScratchAllocator allocator(scratch);
  try {
    use(thrust::cuda::par_nosync(allocator).on(stream.get()));
  } catch (const std::bad_alloc&) {
    return Check(cudaErrorMemoryAllocation, "running Thrust");
  } catch (const thrust::system_error& error) {
    return Check(static_cast<cudaError_t>(error.code().value()), "running Thrust");
  } catch (const std::exception& error) {
    return At(Check(cudaErrorUnknown, "running Thrust"), error.what());
  }
  return absl::OkStatus();
}

}  // namespace understory::cuda
