#include "client/cpp/sampler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "models/base/random.h"
#include "models/base/status.h"
#include "models/batch/builder.h"
#include "models/batch/select.h"

namespace understory {

absl::Status Sampler::Add(v1::Batch batch) {
  std::vector<int64_t> positions(batch.rows());
  std::iota(positions.begin(), positions.end(), std::exchange(seen_, seen_ + batch.rows()));
  batch.clear_ids();
  SetNumbers(*batch.mutable_ids()->mutable_numbers(), positions);
  RETURN_IF_ERROR(Keep(batch));
  if (held_ > 0 && held_ / 2 > size_) Prune();
  return absl::OkStatus();
}

bool Sampler::MayTake(int64_t position) const { return RandomAt(seed_, position) <= limit_; }

absl::Status Sampler::Keep(const v1::Batch& batch) {
  ASSIGN_OR_RETURN(const BatchView view, BatchView::Create(batch));
  const std::span<const int64_t> positions = View<int64_t>(batch.ids().numbers().values());
  std::vector<uint32_t> rows;
  for (uint32_t row = 0; row < batch.rows() && size_ > 0; ++row) {
    if (MayTake(positions[row])) rows.push_back(row);
  }
  if (!rows.empty()) kept_.push_back(view.Select(rows));
  held_ += std::ssize(rows);
  return absl::OkStatus();
}

void Sampler::Prune() {
  std::vector<uint64_t> numbers;
  for (const v1::Batch& batch : kept_) {
    for (const int64_t position : View<int64_t>(batch.ids().numbers().values())) {
      numbers.push_back(RandomAt(seed_, position));
    }
  }
  // No two positions get the same number, so this leaves exactly `size_`.
  std::ranges::nth_element(numbers, numbers.begin() + size_ - 1);
  limit_ = numbers[size_ - 1];
  held_ = 0;
  for (const v1::Batch& batch : std::exchange(kept_, {})) {
    Keep(batch).IgnoreError();  // Checked before.
  }
}

std::deque<v1::Batch> Sampler::Take() && {
  if (held_ > std::max<int64_t>(size_, 0)) Prune();
  return std::move(kept_);
}

}  // namespace understory
