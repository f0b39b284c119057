// Pseudo-random numbers that are the same on every machine and in every release.
#pragma once

#include <cstdint>

namespace understory {

// Returns the number at `position` in the SplitMix64 sequence that starts from `seed`.
inline uint64_t RandomAt(uint64_t seed, uint64_t position) {
  uint64_t bits = seed + (position + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

}  // namespace understory
