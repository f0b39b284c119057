// Keeps a seeded sample of a stream of batches, in memory proportional to the sample.
#pragma once

#include <cstdint>
#include <deque>

#include "absl/status/status.h"
#include "understory/v1/batch.pb.h"

namespace understory {

// The sample is the rows that a RowSource shuffled by the same seed would give first, however the
// stream is cut into batches.
class Sampler {
 public:
  Sampler(int64_t size, uint64_t seed) : size_(size), seed_(seed) {}

  // The batch's ids are replaced by its rows' int64 positions in the stream.
  absl::Status Add(v1::Batch batch);

  // Whether the row at this position could still be among the sample.
  bool MayTake(int64_t position) const;

  // Returns the sampled rows in the stream's order, or all rows if there were no more than `size`.
  std::deque<v1::Batch> Take() &&;

 private:
  absl::Status Keep(const v1::Batch& batch);
  void Prune();

  const int64_t size_;
  const uint64_t seed_;
  int64_t seen_ = 0;
  int64_t held_ = 0;
  uint64_t limit_ = UINT64_MAX;  // A row is kept if its random number is at most this.
  std::deque<v1::Batch> kept_;
};

}  // namespace understory
