// The CUDA back end. A model's plan stays on the GPU, and a pass makes one copy in each direction.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/engine.h"
#include "models/base/budget.h"

namespace understory::cuda {

// No GPU has tuned these yet. The check in `./dev gpu-bundle` times other values.
struct Options {
  int streams = 3;                 // Passes in flight: one each for upload, kernels and download.
  int64_t most_rows = 1 << 16;     // The most rows in one pass.
  int64_t pass_bytes = 256 << 20;  // A pass takes fewer rows if it would need more GPU memory.
  int explain_warps = 2;  // Warps per block of the SHAP kernel; fewer if stacks do not fit.
  std::shared_ptr<Budget> budget;  // For all GPU memory; null for as much as the card has.
  // For pinned host memory; null for no limit. Passes are sized to take a quarter of it at most.
  std::shared_ptr<Budget> pinned_budget;
};

// UNAVAILABLE, with the reason, if there is no GPU or no driver.
absl::StatusOr<Device> OpenDevice(const Options& options = {});

}  // namespace understory::cuda
