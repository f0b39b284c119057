// Helpers for code that is compiled for both the CPU and the GPU.
#pragma once

#include <cstdint>
#include <cstring>
#include <limits>

#ifdef __CUDACC__
#define UNDERSTORY_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define UNDERSTORY_HOST_DEVICE inline
#endif

namespace understory {

inline constexpr double kMissing = std::numeric_limits<double>::quiet_NaN();

// Element `index` of a raw buffer of T. The buffer must be aligned on the GPU, and need not be on
// the CPU.
template <typename T>
UNDERSTORY_HOST_DEVICE T LoadAt(const char* buffer, int64_t index) {
#ifdef __CUDA_ARCH__
  return reinterpret_cast<const T*>(buffer)[index];
#else
  T value;
  std::memcpy(&value, buffer + index * sizeof(T), sizeof(T));
  return value;
#endif
}

template <typename To, typename From>
UNDERSTORY_HOST_DEVICE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(To));
  return to;
}

// Returns the nearest float32, or an infinity if the value is beyond float32's range.
UNDERSTORY_HOST_DEVICE double RoundToFloat32(double value) { return static_cast<float>(value); }

}  // namespace understory
