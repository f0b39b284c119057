// CityHash64 in its first, 2011 form. CatBoost knows a category only by this hash of its text, and
// no maintained library still computes it.
#pragma once

#include <cstdint>
#include <cstring>

#include "models/base/host_device.h"

namespace understory {
namespace city {

inline constexpr uint64_t kPrime0 = 0xc3a5c85c97cb3127;
inline constexpr uint64_t kPrime1 = 0xb492b66fbe98f273;
inline constexpr uint64_t kPrime2 = 0x9ae16a3b2f90404f;
inline constexpr uint64_t kPrime3 = 0xc949d7c7509e6557;

// The little-endian number in the `kBytes` bytes at any address.
template <int kBytes = 8>
UNDERSTORY_HOST_DEVICE uint64_t Word(const char* at) {
  uint64_t word = 0;
  std::memcpy(&word, at, kBytes);
  return word;
}

// Rotates right. `bits` is from 1 to 63.
UNDERSTORY_HOST_DEVICE uint64_t Turn(uint64_t word, uint64_t bits) {
  return word >> bits | word << (64 - bits);
}

UNDERSTORY_HOST_DEVICE uint64_t Fold(uint64_t word) { return word ^ word >> 47; }

UNDERSTORY_HOST_DEVICE uint64_t Merge(uint64_t low, uint64_t high) {
  constexpr uint64_t kMultiplier = 0x9ddfea08eb382d69;
  return Fold((high ^ Fold((low ^ high) * kMultiplier)) * kMultiplier) * kMultiplier;
}

struct Digest {
  uint64_t fast;
  uint64_t slow;
};

// Digests four words onto a running sum. The medium and long forms differ in their rotations.
UNDERSTORY_HOST_DEVICE Digest DigestMedium(uint64_t start, uint64_t second, uint64_t third,
                                           uint64_t last) {
  const uint64_t sum = start + second + third;
  return {sum + last,
          Turn(start + last, 52) + Turn(sum, 31) + Turn(start, 37) + Turn(start + second, 7)};
}

UNDERSTORY_HOST_DEVICE Digest DigestLong(const char* at, uint64_t seed, uint64_t salt) {
  const uint64_t start = seed + Word(at);
  const uint64_t sum = start + Word(at + 8) + Word(at + 16);
  const uint64_t last = Word(at + 24);
  return {sum + last, Turn(salt + start + last, 21) + Turn(sum, 44) + start};
}

UNDERSTORY_HOST_DEVICE uint64_t UpTo32(const char* text, uint64_t size) {
  const char* end = text + size;
  if (size == 0) return kPrime2;
  if (size < 4) {
    const uint64_t front = Word<1>(text) + 256 * Word<1>(text + size / 2);
    return Fold(front * kPrime2 ^ (size + 4 * Word<1>(end - 1)) * kPrime3) * kPrime2;
  }
  if (size <= 8) return Merge(size + 8 * Word<4>(text), Word<4>(end - 4));
  if (size <= 16) return Merge(Word(text), Turn(Word(end - 8) + size, size)) ^ Word(end - 8);
  const uint64_t head = Word(text) * kPrime1;
  const uint64_t tail = Word(end - 8) * kPrime2;
  return Merge(Turn(head - Word(text + 8), 43) + Turn(tail, 30) + Word(end - 16) * kPrime0,
               head + Turn(Word(text + 8) ^ kPrime3, 20) - tail + size);
}

UNDERSTORY_HOST_DEVICE uint64_t UpTo64(const char* text, uint64_t size) {
  const char* end = text + size;
  const Digest front = DigestMedium(Word(text) + (size + Word(end - 16)) * kPrime0, Word(text + 8),
                                    Word(text + 16), Word(text + 24));
  const Digest back =
      DigestMedium(Word(text + 16) + Word(end - 32), Word(end - 24), Word(end - 16), Word(end - 8));
  const uint64_t mixed =
      Fold((front.fast + back.slow) * kPrime2 + (back.fast + front.slow) * kPrime0);
  return Fold(mixed * kPrime0 + front.slow) * kPrime2;
}

UNDERSTORY_HOST_DEVICE uint64_t Over64(const char* text, uint64_t size) {
  const char* end = text + size;
  const uint64_t salt = Word(end - 16) ^ kPrime1;
  Digest front = DigestLong(end - 64, size, salt);
  Digest back = DigestLong(end - 32, size * kPrime1, kPrime0);
  uint64_t waiting = (Word(end - 56) ^ kPrime0) + Fold(front.slow) * kPrime1;
  uint64_t active = Turn(waiting + Word(text), 39) * kPrime1;
  uint64_t carry = Turn(salt, 33) * kPrime1;
  for (const char* block = text; end - block > 64; block += 64) {
    const uint64_t spent =
        Turn(active + carry + front.fast + Word(block + 16), 37) * kPrime1 ^ back.slow;
    carry = Turn(carry + front.slow + Word(block + 48), 42) * kPrime1 ^ front.fast;
    active = Turn(waiting ^ back.fast, 33);
    waiting = spent;
    front = DigestLong(block, front.slow * kPrime1, spent + back.fast);
    back = DigestLong(block + 32, active + back.slow, carry);
  }
  return Merge(Merge(front.fast, back.fast) + Fold(carry) * kPrime1 + waiting,
               Merge(front.slow, back.slow) + active);
}

}  // namespace city

UNDERSTORY_HOST_DEVICE uint64_t CityHash(const char* text, uint32_t size) {
  if (size <= 32) return city::UpTo32(text, size);
  return size <= 64 ? city::UpTo64(text, size) : city::Over64(text, size);
}

}  // namespace understory
