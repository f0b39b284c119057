// Bins: the one form in which kernels see a row, so that every library's rules end here.
//
// An *axis* ranks one feature's value among the cuts that the trees make in it. Each of the axis's
// *slots* turns that rank into one signed byte, a *bin*, and every split of every model is then
//
//   (bin[slot] & mask) > limit
//
// A numeric slot covers 255 cuts, with missing values at its bottom or at its top. A categorical
// slot holds one bit for each of seven category sets.
#pragma once

#include <cmath>
#include <cstdint>

#include "models/base/host_device.h"
#include "models/forest/reading.h"

namespace understory {

inline constexpr int kCutsPerSlot = 255;
inline constexpr int kSetsPerSlot = 7;

struct Axis {
  uint32_t input = 0;   // The register that holds the feature.
  uint32_t column = 0;  // The column to name if it is infinite.
  uint32_t first_cut = 0;
  uint32_t cuts = 0;  // Rising keys: at least one.
  uint32_t first_slot = 0;
  uint32_t slots = 0;
  bool categorical = false;
  bool zero_is_missing = false;
};

struct Slot {
  // Numeric: the rank of its first cut. Categorical: where its table starts, which has one bin for
  // missing, one for each cut, and one for all other categories.
  int32_t base = 0;
  int8_t missing = 0;  // Numeric: the bin of a missing value.
};

// Integers that are ordered as the doubles are, so that `x < t` is `key(x) <= key(t) - 1` for every
// t, the infinities included. Both zeros have one key.
UNDERSTORY_HOST_DEVICE int64_t OrderKey(double value) {
  const auto bits = BitCast<int64_t>(value + 0.0);
  return bits < 0 ? bits ^ INT64_MAX : bits;
}

inline double FromOrderKey(int64_t key) { return BitCast<double>(key < 0 ? key ^ INT64_MAX : key); }

// What to look for among the axis's cuts.
UNDERSTORY_HOST_DEVICE int64_t KeyOn(const Axis& axis, const Reading& reading, double value) {
  return axis.categorical ? ReadCode(reading, value) : OrderKey(ReadFeature(reading, value));
}

// How many cuts are below the key. Which cuts it reads depends on the key, but not how many.
UNDERSTORY_HOST_DEVICE int32_t CountBelow(const int64_t* cuts, int32_t count, int64_t key) {
  int32_t below = 0;
  for (; count > 1; count -= count / 2) below += cuts[below + count / 2 - 1] < key ? count / 2 : 0;
  return below + (cuts[below] < key);
}

// A value's rank, given its key and the number of the axis's `cuts` below that; -1 if it is
// missing.
UNDERSTORY_HOST_DEVICE int32_t Rank(const Axis& axis, const int64_t* cuts, double value,
                                    int64_t key, int32_t below) {
  if (std::isnan(value) || (axis.zero_is_missing && key == 0)) return -1;
  const auto all = static_cast<int32_t>(axis.cuts);
  return axis.categorical && below < all && cuts[below] != key ? all : below;
}

UNDERSTORY_HOST_DEVICE int8_t NumericBin(Slot slot, int32_t rank) {
  int32_t within = rank - slot.base;
  within = within < 0 ? 0 : within;
  within = within > kCutsPerSlot ? kCutsPerSlot : within;
  return static_cast<int8_t>(rank < 0 ? slot.missing : within + INT8_MIN);
}

UNDERSTORY_HOST_DEVICE int8_t CategoricalBin(Slot slot, const int8_t* tables, int32_t rank) {
  return tables[slot.base + rank + 1];
}

}  // namespace understory
