// The flags of `understory serve` that the environment gives.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace understory::cli {

// Returns words such as --max-calls=9 for those of `flags`, named without dashes, that have a
// variable and are not among `given`. SageMaker's and Vertex AI's variables and mounts count too.
//
// They are parsed as if they had been typed. CLI11's own support would pass over a bad value in
// silence, and so could switch a safeguard off.
absl::StatusOr<std::vector<std::string>> FlagsFromEnvironment(
    const std::vector<std::string>& flags, const std::vector<std::string>& given);

}  // namespace understory::cli
