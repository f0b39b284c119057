// A small cache from short texts to numbers, such as category codes, in front of a full hash table.
//
// Hashing and comparing text branch on its length, which the CPU cannot predict. Here a short text
// is padded to a fixed size instead. There is one bucket for each hash and no probing, so no choice
// of texts can make it slow: a text whose bucket is taken is simply not cached.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "models/batch/cells.h"

namespace understory::cpu {

class ShortTexts {
 public:
  static constexpr uint32_t kAbsent = UINT32_MAX;
  static constexpr uint32_t kPadded = 32;

  // Returns the text's value, or kAbsent. It may read past the text, but not past `end`.
  [[gnu::always_inline]] uint32_t Find(Bytes text, const char* end) const {
    if (!Suits(text, end)) return kAbsent;
    const Key key = KeyOf(text);
    const Entry& entry = entries_[places_[PlaceOf(key)]];
    uint64_t difference = 0;
    for (size_t i = 0; i < key.size(); ++i) difference |= key[i] ^ entry.key[i];
    return difference == 0 ? entry.value : kAbsent;
  }

  void Offer(Bytes text, const char* end, uint32_t value) {
    if (!Suits(text, end) || entries_.size() > UINT8_MAX) return;
    const Key key = KeyOf(text);
    if (places_[PlaceOf(key)] != 0) return;
    places_[PlaceOf(key)] = entries_.size();
    entries_.push_back({key, value});
  }

 private:
  static constexpr int kPlaceBits = 10;

  using Key = std::array<uint64_t, kPadded / 8>;  // The text, zeros, and its size.

  struct Entry {
    Key key = {};
    uint32_t value = kAbsent;
  };

  static bool Suits(Bytes text, const char* end) {
    return text.data != nullptr && text.size < kPadded && end - text.data >= kPadded;
  }

  static Key KeyOf(Bytes text) {
    static constexpr std::array<uint64_t, kPadded / 4> kMasks = {~0ull, ~0ull, ~0ull, ~0ull};
    const char* mask = reinterpret_cast<const char*>(kMasks.data()) + kPadded - text.size;
    Key key;
    for (size_t i = 0; i < key.size(); ++i) {
      key[i] = LoadAt<uint64_t>(text.data, i) & LoadAt<uint64_t>(mask, i);
    }
    key.back() |= uint64_t{text.size} << 56;
    return key;
  }

  static size_t PlaceOf(const Key& key) {
    return (key[0] * 0x9e3779b97f4a7c15 + key[1] * 0xbf58476d1ce4e5b9 +
            (key[2] ^ key[3]) * 0x94d049bb133111eb) >>
           (64 - kPlaceBits);
  }

  std::array<uint8_t, 1 << kPlaceBits> places_ = {};
  std::vector<Entry> entries_{1};  // Empty buckets point to entry 0, whose value is kAbsent.
};

}  // namespace understory::cpu
