// A limit on the total memory of several holders, each of which takes its part as a Reservation.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace understory {

// Safe to use concurrently.
class Budget {
 public:
  // `remedy` ends the error's message, such as "raise --model-memory-mib".
  Budget(int64_t bytes, std::string remedy) : limit_(bytes), remedy_(std::move(remedy)) {}

  int64_t used() const { return used_; }
  int64_t left() const { return limit_ - used_; }

 private:
  friend class Reservation;

  const int64_t limit_;
  const std::string remedy_;
  std::atomic<int64_t> used_ = 0;
};

// Holds bytes of a budget until it is destroyed. One that has no budget can grow without limit.
class Reservation {
 public:
  Reservation() = default;
  explicit Reservation(std::shared_ptr<Budget> budget) : budget_(std::move(budget)) {}
  Reservation(Reservation&& other) noexcept { *this = std::move(other); }
  Reservation& operator=(Reservation&& other) noexcept {
    std::swap(budget_, other.budget_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Reservation() {
    if (budget_ != nullptr) budget_->used_ -= bytes_;
  }

  int64_t bytes() const { return bytes_; }

  // Fails with RESOURCE_EXHAUSTED, and changes nothing, if growing would exceed the budget.
  absl::Status Resize(int64_t bytes) {
    const int64_t more = bytes - bytes_;
    if (budget_ != nullptr && budget_->used_.fetch_add(more) + more > budget_->limit_ && more > 0) {
      const int64_t others = (budget_->used_ -= more) - bytes_;
      return absl::ResourceExhaustedError(absl::StrCat(
          "it needs ", (bytes >> 20) + 1, " MiB, and ", (budget_->limit_ - others) >> 20,
          " MiB of the budget are free; ", budget_->remedy_));
    }
    bytes_ = bytes;
    return absl::OkStatus();
  }

 private:
  std::shared_ptr<Budget> budget_;
  int64_t bytes_ = 0;
};

}  // namespace understory
