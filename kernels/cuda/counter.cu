// The GPU's implementation of Counter, for fitting preprocessing. Thrust sorts keys and picks out
// where their runs start. Texts go the same way by their hashes, since a sort that compares texts
// takes minutes to compile.
#include <thrust/copy.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/sort.h>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/packer.h"
#include "kernels/cuda/with_thrust.h"

namespace understory::cuda {
namespace {

// Thrust's sort needs a copy of what it sorts, and a little more.
constexpr size_t kScratchBytesEach = 16;
constexpr size_t kScratchBytes = 1 << 20;

// Turns a row into a key: its text's hash, and below that the row.
struct HashTexts {
  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    const Bytes text = ReadText(cells, rows[thread.row]);
    keys[thread.row] = CityHash(text.data, text.size) << 32 | rows[thread.row];
  }

  Cells cells;
  const uint32_t* rows;
  int64_t* keys;
};

// Texts that share a hash may alternate, and then make several runs each.
struct MarkRuns {
  UNDERSTORY_DEVICE void operator()(Thread thread) const {
    starts[thread.row] = thread.row == 0 || Differ(keys[thread.row - 1], keys[thread.row]);
  }

  UNDERSTORY_DEVICE bool Differ(int64_t first, int64_t second) const {
    if (cells.layout != Layout::kText) return first != second;
    const Bytes a = ReadText(cells, first & UINT32_MAX);
    const Bytes b = ReadText(cells, second & UINT32_MAX);
    uint32_t same = 0;
    while (same < a.size && same < b.size && a.data[same] == b.data[same]) ++same;
    return same < a.size || same < b.size;
  }

  Cells cells;
  const int64_t* keys;
  bool* starts;
};

struct SumEachBlock {
  UNDERSTORY_DEVICE void operator()(Thread thread) const { sums[thread.row] = summer(thread.row); }

  BlockSummer summer;
  Sums* sums;
};

class ThrustCounter final : public Counter {
 public:
  ThrustCounter(Stream stream, const Budgets& budgets)
      : stream_(std::move(stream)), transfer_(budgets), scratch_(budgets) {}
  ~ThrustCounter() override { stream_.Abandon(); }

  absl::StatusOr<std::vector<KeyCount>> CountKeys(std::span<int64_t> keys) override {
    RETURN_IF_ERROR(Upload(keys.size(), [&](Packer& packer) { keys_ = packer.Add(keys); }));
    return Count<KeyCount>(keys.size(), {});
  }

  absl::StatusOr<std::vector<TextCount>> CountTexts(const Cells& cells,
                                                    std::span<const uint32_t> rows) override {
    if (rows.empty()) return std::vector<TextCount>();
    HashTexts hash;
    RETURN_IF_ERROR(Upload(rows.size(), [&](Packer& packer) {
      keys_ = packer.Skip<int64_t>(rows.size());
      hash = {PackCells(cells, rows.front(), rows.back() + 1, packer), packer.Add(rows), keys_};
    }));
    RETURN_IF_ERROR(Launch(stream_, {std::ssize(rows)}, hash));
    return Count<TextCount>(rows.size(), hash.cells);
  }

  absl::StatusOr<std::vector<Sums>> SumBlocks(std::span<const ValueCount> values,
                                              double center) override {
    SumEachBlock kernel{{nullptr, std::ssize(values), center}};
    const int64_t blocks = kernel.summer.blocks();
    RETURN_IF_ERROR(Upload(0, [&](Packer& packer) {
      kernel.summer.values = packer.Add(values);
      kernel.sums = packer.Skip<Sums>(blocks);
    }));
    RETURN_IF_ERROR(Launch(stream_, {blocks}, kernel));
    RETURN_IF_ERROR(Download(kernel.sums, blocks));
    RETURN_IF_ERROR(stream_.Wait());
    return std::vector(transfer_.OnHost(kernel.sums), transfer_.OnHost(kernel.sums) + blocks);
  }

 private:
  // Also makes room to find the runs among that many keys.
  template <typename Pack>
  absl::Status Upload(size_t keys, const Pack& pack) {
    size_t bytes = 0;
    RETURN_IF_ERROR(PackInto(transfer_, [&](Packer& packer) {
      pack(packer);
      bytes = packer.size();
      marks_ = packer.Skip<bool>(keys);
      starts_ = packer.Skip<uint32_t>(keys);
    }));
    return stream_.Copy(transfer_.device(), transfer_.pinned(), bytes);
  }

  template <typename T>
  absl::Status Download(T* on_device, size_t count) {
    return stream_.Copy(transfer_.OnHost(on_device), on_device, count * sizeof(T));
  }

  // Sorts the keys, and returns the first of each run with the run's length.
  template <typename Result>
  absl::StatusOr<std::vector<Result>> Count(size_t size, const Cells& texts) {
    RETURN_IF_ERROR(scratch_.Reserve(kScratchBytes + kScratchBytesEach * size));
    RETURN_IF_ERROR(WithThrust(
        stream_, scratch_, [&](const auto& policy) { thrust::sort(policy, keys_, keys_ + size); }));
    RETURN_IF_ERROR(Launch(stream_, {static_cast<int64_t>(size)}, MarkRuns{texts, keys_, marks_}));
    size_t runs = 0;
    RETURN_IF_ERROR(WithThrust(stream_, scratch_, [&](const auto& policy) {
      const thrust::counting_iterator<uint32_t> first(0);
      runs =
          thrust::copy_if(policy, first, first + size, marks_, starts_, ::cuda::std::identity()) -
          starts_;
    }));
    RETURN_IF_ERROR(Download(keys_, size));
    RETURN_IF_ERROR(Download(starts_, runs));
    RETURN_IF_ERROR(stream_.Wait());
    std::vector<Result> results(runs);
    const uint32_t* starts = transfer_.OnHost(starts_);
    for (size_t i = 0; i < runs; ++i) {
      auto& [key, count] = results[i];
      key = transfer_.OnHost(keys_)[starts[i]];  // A row is the key's lower half.
      count = (i + 1 < runs ? starts[i + 1] : size) - starts[i];
    }
    return results;
  }

  Stream stream_;
  Transfer transfer_;
  Buffer scratch_;
  int64_t* keys_ = nullptr;  // These three are in the transfer, on the device.
  bool* marks_ = nullptr;
  uint32_t* starts_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Counter>> MakeCounter(const Budgets& budgets) {
  ASSIGN_OR_RETURN(Stream stream, Stream::Create());
  return std::make_unique<ThrustCounter>(std::move(stream), budgets);
}

}  // namespace understory::cuda
