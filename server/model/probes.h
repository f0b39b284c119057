// Holds a model to the rows in its serving.json.
#pragma once

#include "absl/status/statusor.h"
#include "models/batch/records.h"
#include "server/model/served_model.h"

namespace understory {

// Whether each probe gets its recorded prediction.
absl::Status CheckProbes(const v1::Serving& serving, const ServedModel& model);

// Returns the records as rows, if all can be scored.
absl::StatusOr<Rows> CheckRecords(const Records& records, const ServedModel& model);

}  // namespace understory
