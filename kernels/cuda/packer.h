// Lays arrays end to end in pinned memory, so that they cross the bus in one copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernels/cuda/runtime.h"
#include "models/base/status.h"
#include "models/batch/cells.h"

namespace understory::cuda {

// A pinned host buffer and a device buffer with the same layout, to copy between.
class Transfer {
 public:
  explicit Transfer(const Budgets& budgets) : pinned_(Memory::kPinned, budgets), device_(budgets) {}

  absl::Status Reserve(size_t bytes) {
    RETURN_IF_ERROR(pinned_.Reserve(bytes));
    return device_.Reserve(bytes);
  }

  char* pinned() const { return pinned_.data(); }
  char* device() const { return device_.data(); }
  size_t size() const { return pinned_.size() < device_.size() ? pinned_.size() : device_.size(); }

  template <typename T>
  T* OnHost(T* on_device) const {
    return reinterpret_cast<T*>(pinned() + (reinterpret_cast<char*>(on_device) - device()));
  }

 private:
  Buffer pinned_;
  Buffer device_;
};

// Appends arrays to a buffer on the host, and returns the addresses they will have once that is
// copied to `device`. Without buffers it only measures their size, and the addresses mean nothing.
class Packer {
 public:
  explicit Packer(char* host = nullptr, char* device = nullptr) : host_(host), device_(device) {}

  // Reserves space for `count` elements without filling it.
  template <typename T>
  T* Skip(size_t count) {
    const size_t start = (size_ + kAlignment - 1) / kAlignment * kAlignment;
    size_ = start + count * sizeof(T);
    return host_ == nullptr ? nullptr : reinterpret_cast<T*>(device_ + start);
  }

  template <typename T>
  T* Add(const T* data, size_t count) {
    T* on_device = Skip<T>(count);
    const size_t bytes = count * sizeof(T);
    if (host_ != nullptr && count > 0) std::memcpy(host_ + size_ - bytes, data, bytes);
    return on_device;
  }

  template <typename Array>
  auto Add(const Array& array) {
    return Add(array.data(), array.size());
  }

  // Pass the result to a View method to pack its arrays and get their device addresses.
  auto Placer() {
    return [this](const auto& array) { return Add(array); };
  }

  // Packs only bytes [begin, end) of a buffer, and returns where its byte 0 would be, so that
  // kernels index it as they would the whole.
  const char* AddRange(const char* buffer, int64_t begin, int64_t end) {
    if (buffer == nullptr) return nullptr;
    const auto start = reinterpret_cast<uintptr_t>(Add(buffer + begin, end - begin));
    return reinterpret_cast<const char*>(start - begin);  // NOLINT(performance-no-int-to-ptr)
  }

  size_t size() const { return size_; }

 private:
  static constexpr size_t kAlignment = 16;

  char* host_;
  char* device_;
  size_t size_ = 0;
};

// The view as it will be on the device, where only rows [begin, end) may be read.
Cells PackCells(Cells cells, int64_t begin, int64_t end, Packer& packer);

// Calls pack(packer) to measure, grows the transfer if it must, and calls it again to fill it.
template <typename Pack>
absl::Status PackInto(Transfer& transfer, const Pack& pack) {
  Packer measure;
  pack(measure);
  if (measure.size() > transfer.size()) {
    // An eighth to spare makes growth rare when requests creep up in size.
    const size_t roomy = transfer.size() + transfer.size() / 8;
    RETURN_IF_ERROR(transfer.Reserve(measure.size() > roomy ? measure.size() : roomy));
  }
  Packer packer(transfer.pinned(), transfer.device());
  pack(packer);
  return absl::OkStatus();
}

}  // namespace understory::cuda
