// An engine reports a row that it cannot score as a Fault, which is one number. This words them.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "kernels/engine.h"
#include "models/batch/rows.h"
#include "models/preprocessing/program.h"

namespace understory {

// Says which value has the fault, and gives the remedy.
std::string CauseOf(Fault fault, const Program& program, const Rows& rows, int64_t row);

// INVALID_ARGUMENT for the first fault in the part. `rows_before` came earlier in its stream.
absl::Status CheckFaults(const Program& program, const Part& part, int64_t rows_before);

}  // namespace understory
