// Makes the CPU treat denormal floats as zero while a SHAP kernel runs. Far from a row's own path
// the chance of reaching a node underflows, and many CPUs take a hundred times longer over
// denormals.
#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace understory::cpu {

// While it lives, this thread's denormal results are zero.
class FlushDenormals {
 public:
  FlushDenormals() { Write(saved_ | kFlushToZero); }
  ~FlushDenormals() { Write(saved_); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlushToZero = 0x8040;  // For results, and for operands.
  static uint64_t Read() { return _mm_getcsr(); }
  static void Write(uint64_t control) { _mm_setcsr(control); }
#else
  static constexpr uint64_t kFlushToZero = 1 << 24;
  static uint64_t Read() { return __builtin_aarch64_get_fpcr(); }
  static void Write(uint64_t control) { __builtin_aarch64_set_fpcr(control); }
#endif

  const uint64_t saved_ = Read();
};

}  // namespace understory::cpu
