// Compiles the fitted state of preprocessing.json.
#pragma once

#include "absl/status/statusor.h"
#include "models/preprocessing/program.h"
#include "understory/v1/bundle.pb.h"

namespace understory {

// Each feature is its own player, credited to the column that it is made from. `absent_is_zero` is
// the model's library's meaning of a cell that a sparse row omits.
absl::StatusOr<Program> CompileFitted(const v1::Preprocessing& state, bool absent_is_zero);

}  // namespace understory
