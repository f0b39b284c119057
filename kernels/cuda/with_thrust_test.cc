// The wrapper around Thrust, on the host.

#include "kernels/cuda/with_thrust.h"

#include <thrust/sort.h>

#include <algorithm>
#include <stdexcept>
#include <vector>

#include "kernels/cuda/emulator.h"
#include "models/base/testing.h"

namespace understory::cuda {
namespace {

TEST(WithThrust, TakesTemporaryMemoryFromTheScratchAlone) {
  Stream stream = Must(Stream::Create());
  std::vector<int> keys = {3, 1, 2};
  const auto sort = [&](const auto& policy) {
    thrust::stable_sort(policy, keys.data(), keys.data() + keys.size());
  };
  Buffer scratch;
  EXPECT_REFUSED(WithThrust(stream, scratch, sort), "RESOURCE_EXHAUSTED");

  Must(scratch.Reserve(1024));
  const int64_t allocations = emulator::TotalAllocations();
  Must(WithThrust(stream, scratch, sort));
  EXPECT_TRUE(std::ranges::is_sorted(keys));
  EXPECT_EQ(emulator::TotalAllocations(), allocations);
}

TEST(WithThrust, TurnsAnExceptionIntoAStatus) {
  Stream stream = Must(Stream::Create());
  EXPECT_REFUSED(
      WithThrust(stream, Buffer(), [](const auto&) { throw std::runtime_error("lost"); }),
      "INTERNAL: lost");
}

}  // namespace
}  // namespace understory::cuda
