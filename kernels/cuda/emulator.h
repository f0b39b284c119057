// Stands in for the CUDA runtime in the test-only host build, which compiles the same .cu files.
//
// It is strict where a GPU would let a mistake pass by luck. Memory starts as garbage. Queued work
// runs only when its stream is waited for. A launch must keep CUDA's limits, and can run backwards.
// A copy must go between device memory and pinned memory. Any call can be made to fail. Its speed
// says nothing about a GPU's.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>

namespace understory::cuda::emulator {

void Launch(cudaStream_t stream, int64_t blocks, int threads, size_t shared_bytes,
            std::function<void(uint32_t block, int thread, char* shared)> kernel);

// Runs each launch from its last thread to its first.
void RunBackwards(bool backwards);

// Lets this many calls that can fail succeed, and fails the next. A negative number fails none.
void FailCall(int64_t successes);
// Whether that failure is still to come.
bool FailureIsPending();

// Changes the last value of each copy to the host, as a faulty GPU might.
void CorruptResults(bool corrupt);

int64_t LiveAllocations();
int64_t TotalAllocations();
int64_t TotalCopies();

}  // namespace understory::cuda::emulator
