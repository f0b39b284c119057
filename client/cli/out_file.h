// Decides whether `fit` may write where --out says.
#pragma once

#include "absl/status/status.h"
#include "client/cli/command.h"

namespace understory::cli {

// The rows are never replaced. Without --force, neither is a file of another kind, nor the
// preprocessing.json that a model was trained on.
absl::Status CheckOutFile(const Command& command);

}  // namespace understory::cli
