// A lane is a stream with all the memory that one pass in flight needs. A GPU has a few, which its
// models share, so that one pass's copies overlap another's kernels.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/cuda/pack.h"
#include "kernels/cuda/packer.h"
#include "kernels/cuda/runtime.h"

namespace understory::cuda {

struct Lane {
  Stream stream;
  PartPacker part_packer;
  Transfer input;
  Transfer output;
  // See DevicePass.
  Buffer registers;
  Buffer bins;
  Buffer slice_sums;
  Buffer partials;
  Buffer stacks;
  Buffer scratch;  // For Thrust.
};

// Safe to use concurrently.
class LanePool {
 public:
  using Use = absl::FunctionRef<absl::Status(Lane&)>;

  static absl::StatusOr<std::shared_ptr<LanePool>> Create(int lanes);

  // Waits for a free lane and lends it. If `use` fails, the lane is drained before it is lent
  // again.
  absl::Status WithAny(Use use) { return With(kAny, use); }
  // Lends each lane in turn.
  absl::Status WithEach(Use use);

 private:
  static constexpr int kAny = -1;

  absl::Status With(int wanted, Use use);

  std::vector<Lane> lanes_;
  std::mutex mutex_;
  std::condition_variable returned_;
  std::vector<int> free_;
};

}  // namespace understory::cuda
