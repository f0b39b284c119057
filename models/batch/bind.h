// Binding checks a request's rows and matches their columns to a model's, by name or by position.
#pragma once

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "models/batch/loan.h"
#include "models/batch/records.h"
#include "models/batch/rows.h"
#include "models/batch/schema.h"
#include "understory/v1/batch.pb.h"

namespace understory {

struct BindOptions {
  int64_t first_row = 0;    // How many rows came before, for error messages.
  int64_t outputs = 1;      // The model's outputs, which size base margins and labels.
  bool keep_going = false;  // List bad cells in Rows::unreadable instead of failing.
  // If set, it hears of bytes that are about to be allocated. Its error ends the binding.
  std::function<absl::Status(int64_t more)> claim;
  const Loan* loan = nullptr;  // The arrays that the batch may refer to.
};

// The result points into `batch`, except for columns that had to be converted. Unless columns are
// matched by name, the cost does not depend on a block's width.
absl::StatusOr<Rows> Bind(const Schema& schema, const v1::Batch& batch,
                          const BindOptions& options = {});

// Converts records, which map column names to values. The result owns its cells.
absl::StatusOr<Rows> Bind(const Schema& schema, const Records& records,
                          const BindOptions& options = {});

}  // namespace understory
