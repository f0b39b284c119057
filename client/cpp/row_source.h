// Rows held in memory, read as batches: in order, shuffled, or drawn with replacement.
//
//   RowSource source = RowSource::Create(DenseRows(values, 14), RowOrder::Shuffled(7)).value();
//   for (v1::Batch batch; source.Next(256, batch);) { ... }
#pragma once

#include <cstdint>
#include <memory>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "models/batch/builder.h"
#include "models/batch/select.h"

namespace understory {

// A seed gives the same order on every platform.
struct RowOrder {
  enum class Kind : uint8_t { kInOrder, kShuffled, kDrawn };

  static RowOrder Shuffled(uint64_t seed) { return {Kind::kShuffled, seed}; }
  static RowOrder Drawn(int64_t draws, uint64_t seed) { return {Kind::kDrawn, seed, draws}; }

  Kind kind = Kind::kInOrder;
  uint64_t seed = 0;
  int64_t draws = 0;
};

// For one thread at a time.
class RowSource {
 public:
  // Any batch will do, and its ids, labels, weights and base margins stay with their rows. One that
  // has sequences is refused, since they would be cut.
  static absl::StatusOr<RowSource> Create(v1::Batch rows, RowOrder order = {});

  // Puts up to `most` rows in `batch`, or returns false when all have been read.
  bool Next(int64_t most, v1::Batch& batch);

  // Starts again, in the same order.
  void Reset() { read_ = 0; }

  int64_t size() const {
    return order_.kind == RowOrder::Kind::kDrawn ? order_.draws : rows_->rows();
  }

 private:
  RowSource(std::unique_ptr<v1::Batch> rows, BatchView view, RowOrder order)
      : rows_(std::move(rows)), view_(std::move(view)), order_(order) {}

  std::unique_ptr<v1::Batch> rows_;
  BatchView view_;
  RowOrder order_;
  std::vector<uint32_t> shuffled_;
  int64_t read_ = 0;
};

// Makes a batch from a row-major matrix of any numeric type. Set labels and weights on the result.
template <std::ranges::contiguous_range Values>
v1::Batch DenseRows(const Values& values, uint32_t width) {
  v1::Batch batch;
  AddBlock(batch, width, values);
  return batch;
}

// Makes a batch from a CSR matrix with offsets and indices of any integer type. An offset or index
// that a uint32 cannot hold is made invalid, so that it is refused and does not wrap around.
template <typename Offsets, typename Indices, std::ranges::contiguous_range Values>
v1::Batch SparseRows(const Offsets& offsets, const Indices& indices, const Values& values,
                     uint32_t width) {
  const auto narrow = [](const auto& wide, std::string& bytes) {
    for (const auto value : wide) {
      AppendBytes<uint32_t>(std::in_range<uint32_t>(value) ? value : UINT32_MAX, bytes);
    }
  };
  v1::Batch batch;
  batch.set_rows(std::ranges::empty(offsets) ? 0 : std::ranges::size(offsets) - 1);
  v1::Block& block = *batch.add_blocks();
  block.set_width(width);
  narrow(offsets, *block.mutable_sparse()->mutable_offsets());
  narrow(indices, *block.mutable_sparse()->mutable_indices());
  SetNumbers(*block.mutable_sparse()->mutable_values(), values);
  return batch;
}

}  // namespace understory
