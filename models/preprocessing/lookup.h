// Read-only maps from byte strings to numbers, flat enough to be copied to a GPU as they are.
//
// All of a model's maps share one array of entries and one of key bytes. Each map is an
// open-addressed table, at most half full, whose size is a power of two.
#pragma once

#include <cstdint>

#include "models/base/host_device.h"
#include "models/batch/cells.h"
#include "models/preprocessing/city_hash.h"

namespace understory {

struct LookupEntry {
  uint32_t key = 0;       // Where its key starts.
  uint32_t key_size = 0;  // Zero in a free entry.
  double value = 0;
};

// One map's place among the entries.
struct LookupTable {
  uint32_t first = 0;
  uint32_t size = 0;
};

struct Lookups {
  const LookupEntry* entries = nullptr;
  const char* keys = nullptr;
};

UNDERSTORY_HOST_DEVICE bool SameBytes(const char* a, const char* b, uint32_t size) {
#ifdef __CUDA_ARCH__
  for (uint32_t i = 0; i < size; ++i) {
    if (a[i] != b[i]) return false;
  }
  return true;
#else
  return std::memcmp(a, b, size) == 0;
#endif
}

// The key's value, or NaN if the table lacks it.
UNDERSTORY_HOST_DEVICE double LookUp(Lookups lookups, LookupTable table, Bytes key) {
  for (uint64_t probe = CityHash(key.data, key.size);; ++probe) {
    const LookupEntry& entry = lookups.entries[table.first + (probe & (table.size - 1))];
    if (entry.key_size == 0) return kMissing;
    if (entry.key_size == key.size && SameBytes(lookups.keys + entry.key, key.data, key.size)) {
      return entry.value;
    }
  }
}

UNDERSTORY_HOST_DEVICE double LookUp(Lookups lookups, LookupTable table, uint64_t key) {
  return LookUp(lookups, table, Bytes{reinterpret_cast<const char*>(&key), sizeof(key)});
}

}  // namespace understory
