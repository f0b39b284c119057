// The GPU's implementation of Counter, for fitting preprocessing. It uses Thrust.
#include <thrust/iterator/constant_iterator.h>
#include <thrust/iterator/discard_iterator.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/packer.h"
#include "kernels/cuda/with_thrust.h"

namespace understory::cuda {
namespace {

// Thrust's sorts need up to two copies of what they sort, and a little more.
constexpr size_t kScratchBytesEach = 24;
constexpr size_t kScratchBytes = 1 << 20;

struct TextOrder {
  // Negative, zero or positive. Missing counts as empty.
  UNDERSTORY_HOST_DEVICE int64_t Compare(uint32_t first_row, uint32_t second_row) const {
    const Bytes a = ReadText(cells, first_row);
    const Bytes b = ReadText(cells, second_row);
    for (uint32_t i = 0; i < a.size && i < b.size; ++i) {
      if (a.data[i] != b.data[i]) return a.data[i] - b.data[i];
    }
    return int64_t{a.size} - b.size;
  }

  Cells cells;
};

struct TextBefore : TextOrder {
  UNDERSTORY_HOST_DEVICE bool operator()(uint32_t a, uint32_t b) const { return Compare(a, b) < 0; }
};

struct SameText : TextOrder {
  UNDERSTORY_HOST_DEVICE bool operator()(uint32_t a, uint32_t b) const {
    return Compare(a, b) == 0;
  }
};

class ThrustCounter final : public Counter {
 public:
  ThrustCounter(Stream stream, const Budgets& budgets)
      : stream_(std::move(stream)), input_(budgets), output_(budgets), scratch_(budgets) {}
  ~ThrustCounter() override { stream_.Abandon(); }

  absl::StatusOr<std::vector<KeyCount>> CountKeys(std::span<int64_t> keys) override {
    int64_t* items = nullptr;
    RETURN_IF_ERROR(Upload([&](Packer& packer) { items = packer.Add(keys); }));
    return Count<KeyCount>(items, keys.size(), thrust::less<int64_t>(),
                           thrust::equal_to<int64_t>());
  }

  absl::StatusOr<std::vector<TextCount>> CountTexts(const Cells& cells,
                                                    std::span<const uint32_t> rows) override {
    if (rows.empty()) return std::vector<TextCount>();
    uint32_t* items = nullptr;
    TextOrder order;
    RETURN_IF_ERROR(Upload([&](Packer& packer) {
      items = packer.Add(rows);
      order.cells = PackCells(cells, rows.front(), rows.back() + 1, packer);
    }));
    return Count<TextCount>(items, rows.size(), TextBefore{order}, SameText{order});
  }

  absl::StatusOr<std::vector<Sums>> SumBlocks(std::span<const ValueCount> values,
                                              double center) override {
    BlockSummer summer{nullptr, std::ssize(values), center};
    RETURN_IF_ERROR(Upload([&](Packer& packer) { summer.values = packer.Add(values); }));
    Sums* sums = nullptr;
    RETURN_IF_ERROR(PackInto(output_, [&](Packer& packer) {
                      sums = packer.Skip<Sums>(summer.blocks());
                    }).status());
    RETURN_IF_ERROR(WithThrust(stream_, scratch_, [&](const auto& policy) {
      thrust::tabulate(policy, sums, sums + summer.blocks(), summer);
    }));
    RETURN_IF_ERROR(Download(sums, summer.blocks()));
    RETURN_IF_ERROR(stream_.Wait());
    return std::vector(output_.OnHost(sums), output_.OnHost(sums) + summer.blocks());
  }

 private:
  template <typename Pack>
  absl::Status Upload(const Pack& pack) {
    ASSIGN_OR_RETURN(const size_t bytes, PackInto(input_, pack));
    return stream_.ToDevice(input_.device(), input_.pinned(), bytes);
  }

  template <typename T>
  absl::Status Download(T* on_device, size_t count) {
    return stream_.ToHost(output_.OnHost(on_device), on_device, count * sizeof(T));
  }

  // Sorts the items, and returns the first of each run of equal ones with the run's length.
  template <typename Result, typename Item, typename Before, typename Same>
  absl::StatusOr<std::vector<Result>> Count(Item* items, size_t size, Before before, Same same) {
    int64_t* counts = nullptr;
    RETURN_IF_ERROR(
        PackInto(output_, [&](Packer& packer) { counts = packer.Skip<int64_t>(size); }).status());
    RETURN_IF_ERROR(scratch_.Reserve(kScratchBytes + kScratchBytesEach * size));
    size_t runs = 0;
    RETURN_IF_ERROR(WithThrust(stream_, scratch_, [&](const auto& policy) {
      thrust::stable_sort(policy, items, items + size, before);
      // The output keys are discarded: CUDA gives the last of each run, but the host the first.
      const auto ends =
          thrust::reduce_by_key(policy, items, items + size, thrust::constant_iterator<int64_t>(1),
                                thrust::make_discard_iterator(), counts, same);
      runs = ends.second - counts;
    }));
    RETURN_IF_ERROR(stream_.ToHost(input_.OnHost(items), items, size * sizeof(Item)));
    RETURN_IF_ERROR(Download(counts, runs));
    RETURN_IF_ERROR(stream_.Wait());
    std::vector<Result> results(runs);
    for (size_t i = 0, first = 0; i < runs; ++i) {
      results[i] = {input_.OnHost(items)[first], output_.OnHost(counts)[i]};
      first += results[i].count;
    }
    return results;
  }

  Stream stream_;
  Transfer input_;
  Transfer output_;
  Buffer scratch_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Counter>> MakeCounter(const Budgets& budgets) {
  ASSIGN_OR_RETURN(Stream stream, Stream::Create());
  return std::make_unique<ThrustCounter>(std::move(stream), budgets);
}

}  // namespace understory::cuda
