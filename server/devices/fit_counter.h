// Does the counting of one fit on the GPU for as long as that works, and from then on on the CPU.
// Both give the same results.
#pragma once

#include <memory>

#include "models/base/status.h"
#include "server/devices/devices.h"

namespace understory {

// For one thread at a time. Keeps a reference to the devices.
class FitCounter final : public Counter {
 public:
  explicit FitCounter(Devices& devices) : devices_(devices) {}

  // It must succeed before anything is counted.
  absl::Status Open() {
    ASSIGN_OR_RETURN(cpu_, devices_.cpu().open_counter());
    const Device* device = devices_.gpu();
    if (device == nullptr) return absl::OkStatus();
    absl::StatusOr<std::unique_ptr<Counter>> gpu = device->open_counter();
    if (!gpu.ok()) return Retryable(devices_.FallBack(gpu.status()));
    gpu_ = *std::move(gpu);
    return absl::OkStatus();
  }

  // The device that is counting now.
  const Device& device() const { return gpu_ ? *devices_.options().gpu : devices_.cpu(); }

  absl::StatusOr<std::vector<KeyCount>> CountKeys(std::span<int64_t> keys) override {
    return Try([&](Counter& counter) { return counter.CountKeys(keys); });
  }
  absl::StatusOr<std::vector<TextCount>> CountTexts(const Cells& cells,
                                                    std::span<const uint32_t> rows) override {
    return Try([&](Counter& counter) { return counter.CountTexts(cells, rows); });
  }
  absl::StatusOr<std::vector<Sums>> SumBlocks(std::span<const ValueCount> values,
                                              double center) override {
    return Try([&](Counter& counter) { return counter.SumBlocks(values, center); });
  }

 private:
  template <typename Use>
  std::invoke_result_t<Use, Counter&> Try(const Use& use) {
    if (gpu_ != nullptr) {
      auto result = use(*gpu_);
      if (result.ok()) return result;
      RETURN_IF_ERROR(Retryable(devices_.FallBack(result.status())));
      gpu_ = nullptr;
    }
    return use(*cpu_);
  }

  Devices& devices_;
  std::unique_ptr<Counter> cpu_;
  std::unique_ptr<Counter> gpu_;
};

}  // namespace understory
