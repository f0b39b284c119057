// Checks a batch's extras: its ids, base margins, weights, labels, groups and sequences.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "models/batch/loan.h"
#include "models/batch/rows.h"
#include "understory/v1/batch.pb.h"

namespace understory {

// The views point into the batch, which must have rows. `first_row` numbers the rows in errors.
absl::StatusOr<Extras> ViewExtras(const v1::Batch& batch, int64_t outputs, int64_t first_row,
                                  const Loan* loan = nullptr);

// Whether the message holds a reference into the loan. It then has bytes but no type.
inline bool IsLent(const v1::Numbers& numbers, const Loan* loan) {
  return loan != nullptr && numbers.type() == v1::DATA_TYPE_UNSPECIFIED &&
         !numbers.values().empty();
}

// Fills rows.extras.targets from its labels. `classes` is empty unless the model is a classifier.
// `first_row` numbers the rows in errors.
absl::Status ResolveLabels(std::span<const std::string> classes, int64_t outputs, int64_t first_row,
                           Rows& rows);

}  // namespace understory
