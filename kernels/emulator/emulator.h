// Runs CUDA without a GPU, for tests. Linked in place of NVIDIA's runtime, it interprets the PTX
// that nvcc made of the back end, from which every card's machine code is assembled.
//
// It is strict where a GPU would let a mistake pass by luck. The host cannot read device memory,
// and a kernel nothing else. Memory starts as garbage. Queued work runs only when its stream is
// waited for. A bad access, or an instruction that it does not know, ends the process. It can count
// a kernel's work, but its speed says nothing about a GPU's.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace understory::emulator {

// Runs each of our kernels from its last warp to its first, which shows up a missing barrier.
void RunBackwards(bool backwards);

// Lets this many calls that can fail succeed, and fails the next. A negative number fails none.
void FailCall(int64_t successes);
// Whether that failure is still to come.
bool FailureIsPending();

// Changes the last value of each copy to the host, as a faulty GPU might.
void CorruptResults(bool corrupt);

struct Machine {
  int driver = 13000;  // The version of CUDA that the driver supports, or 0 if there is none.
  int capability = 90;
  int gpus = 1;
  bool compiles = true;  // Whether the driver can make code for the card.
};
void Install(const Machine& machine);

// What one kernel's launches did. An instruction is one of PTX's, issued for a warp.
struct KernelCounts {
  int64_t launches = 0;
  int64_t instructions = 0;
  int64_t longest_warp = 0;    // In instructions.
  int64_t loads = 0;           // Instructions that read global memory.
  int64_t stores = 0;          // Those that write it.
  int64_t sectors_stored = 0;  // Runs of neighbouring lanes that wrote within the same 32 bytes.
  int block = 0;               // The threads and shared memory of a block, in the last launch.
  int64_t shared_bytes = 0;
};

struct Counts {
  std::map<std::string, KernelCounts> kernels;  // By mangled name.
  int64_t allocations = 0;
  int64_t live_allocations = 0;
  int64_t device_bytes = 0;
  int64_t peak_device_bytes = 0;
  int64_t copies = 0;
  int64_t bytes_to_device = 0;
  int64_t bytes_to_host = 0;
  int64_t events = 0;
  int64_t stalls = 0;  // Calls that make every stream of a real GPU wait.
};

Counts Counted();
// Zeroes all but what is still allocated.
void ResetCounts();
// The mangled names of our kernels that this process has not launched. Thrust's are left out.
std::vector<std::string> NeverLaunched();

}  // namespace understory::emulator
