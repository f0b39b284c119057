// A limit on the total memory of several holders, each of which takes its part as a Reservation.
#pragma once

#include <algorithm>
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
  // `remedy` ends the error's message, such as "raise --model-memory-mib". What is taken from this
  // is taken from `parent` too, if there is one.
  Budget(int64_t bytes, std::string remedy, std::shared_ptr<Budget> parent = nullptr)
      : limit_(parent != nullptr ? std::min(bytes, parent->limit_) : bytes),
        remedy_(std::move(remedy)),
        parent_(std::move(parent)) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }
  int64_t left() const { return std::min(limit_ - used_, parent_ ? parent_->left() : INT64_MAX); }

 private:
  friend class Reservation;

  bool Add(int64_t more) {
    const bool fits = used_.fetch_add(more) + more <= limit_ || more <= 0;
    if (fits && (parent_ == nullptr || parent_->Add(more))) return true;
    used_ -= more;
    return false;
  }

  const int64_t limit_;
  const std::string remedy_;
  const std::shared_ptr<Budget> parent_;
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
    if (budget_ != nullptr) budget_->Add(-bytes_);
  }

  int64_t bytes() const { return bytes_; }
  // The most that it could hold if no other held any.
  int64_t limit() const { return budget_ != nullptr ? budget_->limit() : INT64_MAX; }

  // Fails with RESOURCE_EXHAUSTED, and changes nothing, if growing would exceed the budget.
  absl::Status Resize(int64_t bytes) {
    if (budget_ != nullptr && !budget_->Add(bytes - bytes_)) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "it needs ", (bytes >> 20) + 1, " MiB, and ", (budget_->left() + bytes_) >> 20,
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
