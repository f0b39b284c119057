// The CPU's implementation of Counter, for fitting preprocessing.
#include <algorithm>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "hwy/contrib/sort/vqsort.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/short_texts.h"

namespace understory::cpu {
namespace {

// For keys that all lie from `least` to `least` + `range`.
std::vector<KeyCount> CountNearKeys(std::span<const int64_t> keys, int64_t least, uint64_t range) {
  std::vector<uint32_t> by_key(range + 1);
  for (const int64_t key : keys) ++by_key[key - least];
  std::vector<KeyCount> counts;
  for (int64_t i = 0; i < std::ssize(by_key); ++i) {
    if (by_key[i] > 0) counts.push_back({least + i, by_key[i]});
  }
  return counts;
}

// Counts dictionary-encoded text by its indices.
std::vector<TextCount> CountEntries(const Cells& cells, std::span<const uint32_t> rows) {
  std::vector<TextCount> counts(cells.dictionary_size + 1);
  for (const uint32_t row : rows) {
    TextCount& entry = counts[LoadAt<int32_t>(cells.indices, row) + 1];
    if (entry.count++ == 0) entry.row = row;
  }
  std::erase_if(counts, [](const TextCount& entry) { return entry.count == 0; });
  return counts;
}

class CpuCounter final : public Counter {
 public:
  absl::StatusOr<std::vector<KeyCount>> CountKeys(std::span<int64_t> keys) override {
    // std::ranges::minmax is slower, because it branches on each pair.
    int64_t least = keys[0];
    int64_t most = keys[0];
    for (const int64_t key : keys) {
      least = std::min(least, key);
      most = std::max(most, key);
    }
    const uint64_t range = static_cast<uint64_t>(most) - least;
    if (range < 2 * keys.size()) return CountNearKeys(keys, least, range);
    hwy::VQSort(keys.data(), keys.size(), hwy::SortAscending());
    std::vector<KeyCount> counts;
    for (size_t first = 0, end = 0; first < keys.size(); first = end) {
      while (end < keys.size() && keys[end] == keys[first]) ++end;
      counts.push_back({keys[first], static_cast<int64_t>(end - first)});
    }
    return counts;
  }

  absl::StatusOr<std::vector<TextCount>> CountTexts(const Cells& cells,
                                                    std::span<const uint32_t> rows) override {
    if (rows.empty()) return std::vector<TextCount>();
    if (cells.indices != nullptr) return CountEntries(cells, rows);
    std::vector<TextCount> counts;
    ShortTexts guesses;
    absl::flat_hash_map<std::string_view, uint32_t> places;
    const char* end = cells.values + LoadAt<uint32_t>(cells.offsets, rows.back() + int64_t{1});
    const auto place_of = [&](uint32_t row) {
      const Bytes text = ReadText(cells, row);
      const uint32_t place =
          places.try_emplace(std::string_view(text.data, text.size), counts.size()).first->second;
      if (place == counts.size()) {
        counts.push_back({row, 0});
        guesses.Offer(text, end, place);
      }
      return place;
    };
    // Look-ups and counts run in separate loops, so that no look-up waits for a count's store.
    for (uint32_t guessed[64]; !rows.empty();) {
      const size_t take = std::min(rows.size(), std::size(guessed));
      for (size_t i = 0; i < take; ++i) guessed[i] = guesses.Find(ReadText(cells, rows[i]), end);
      for (size_t i = 0; i < take; ++i) {
        const uint32_t place = guessed[i] != ShortTexts::kAbsent ? guessed[i] : place_of(rows[i]);
        ++counts[place].count;
      }
      rows = rows.subspan(take);
    }
    return counts;
  }

  absl::StatusOr<std::vector<Sums>> SumBlocks(std::span<const ValueCount> values,
                                              double center) override {
    const BlockSummer summer{values.data(), std::ssize(values), center};
    std::vector<Sums> sums(summer.blocks());
    for (int64_t block = 0; block < summer.blocks(); ++block) sums[block] = summer(block);
    return sums;
  }
};

}  // namespace

std::unique_ptr<Counter> MakeCounter() { return std::make_unique<CpuCounter>(); }

}  // namespace understory::cpu
