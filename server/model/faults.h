// Puts an engine's faults into words.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "kernels/engine.h"
#include "models/batch/rows.h"
#include "models/preprocessing/program.h"

namespace understory {

// The value that has the fault, and the remedy.
std::string CauseOf(Fault fault, const Program& program, const Rows& rows, int64_t row);

// INVALID_ARGUMENT for the first fault in the part. `rows_before` came earlier in its stream.
absl::Status CheckFaults(const Program& program, const Part& part, int64_t rows_before);

}  // namespace understory
