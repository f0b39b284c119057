// Copies chosen rows of a checked view into a new message. Rows may repeat and come in any order.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "models/batch/cells.h"
#include "understory/v1/batch.pb.h"

namespace understory {

// Appends the rows to `selected`. Numbers keep their type, and text gets one string for each row.
void SelectRows(const Cells& cells, std::span<const uint32_t> rows, v1::Column& selected);

// A batch that is checked once so that rows can be taken many times. The batch must outlive it.
class BatchView {
 public:
  static absl::StatusOr<BatchView> Create(const v1::Batch& batch);

  // Copies the rows with their ids, base margins, weights and labels. Sequences are dropped.
  v1::Batch Select(std::span<const uint32_t> rows) const;

  // Appends the rows to `selected`, which is empty or came from a batch with the same layout.
  void Append(std::span<const uint32_t> rows, v1::Batch& selected) const;

 private:
  explicit BatchView(const v1::Batch& batch) : batch_(&batch) {}

  const v1::Batch* batch_;
  std::vector<Cells> views_;  // Columns, blocks, and then the extras that it has.
};

}  // namespace understory
