// The CUDA back end. A model's plan stays on the GPU, and a pass makes one copy in each direction.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/engine.h"
#include "models/base/budget.h"

namespace understory::cuda {

// No GPU has tuned these yet. The check in `./dev gpu-bundle` times other values.
struct Options {
  int streams = 3;                 // Passes in flight: one each for upload, kernels and download.
  int64_t most_rows = 1 << 16;     // The most rows in one pass.
  int64_t pass_bytes = 256 << 20;  // A pass takes fewer rows if it would need more GPU memory.
  int explain_warps = 2;           // Warps per block of the SHAP kernel, in a large batch.
  // From this size on, a request's answers go straight to its Results and not through pinned
  // memory.
  int64_t direct_bytes = 1 << 20;
  std::shared_ptr<Budget> budget;  // For all GPU memory; null for as much as the card has.
  // For pinned host memory; null for no limit. Passes are sized to take a quarter of it at most.
  std::shared_ptr<Budget> pinned_budget;
};

// How OpenDevice's errors start on a host that was not given a GPU, and a test for those. Any other
// failure means that a GPU is there but unused, which deserves a warning.
inline constexpr std::string_view kNoDriver = "no GPU can be used: no NVIDIA driver was found";
inline constexpr std::string_view kNoCard = "no GPU can be used: the driver shows none";
inline constexpr std::string_view kLeftOut =
    "this build leaves CUDA out, and `./dev build` puts it in";
inline bool LacksGpu(const absl::Status& status) {
  return status.message().starts_with(kNoDriver) || status.message() == kNoCard ||
         status.message() == kLeftOut;
}

// UNAVAILABLE, with the reason, if there is no GPU or no driver that suits.
absl::StatusOr<Device> OpenDevice(const Options& options = {});

}  // namespace understory::cuda
