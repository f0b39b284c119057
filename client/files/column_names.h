// Finds columns by name among those of a file.
//
// An exact match is preferred. Failing that, case is ignored, and spaces, dashes and underscores
// count as the same. A name that is absent, or that matches twice, is an error.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "understory/v1/models.pb.h"

namespace understory {

// Returns the index in `names` of each of the model's columns.
absl::StatusOr<std::vector<size_t>> MatchNames(std::span<const std::string> names,
                                               const v1::Model& model);

// Returns the index in `names` of each of `keep`, which is FileOptions::keep.
absl::StatusOr<std::vector<size_t>> MatchKept(std::span<const std::string> names,
                                              std::span<const std::string> keep);

}  // namespace understory
