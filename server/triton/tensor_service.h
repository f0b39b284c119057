// The Open Inference Protocol, which Triton's and KServe's clients speak. See docs/start/triton.md.
#pragma once

#include <memory>

#include "server/api/admin_handler.h"

namespace understory {

// inference.GRPCInferenceService. Every model in the repository must have trees.
Service MakeTensorService(const ServerFacts& facts);

// ModelInfer and ModelStreamInfer.
std::unique_ptr<Call> MakeTensorCall(Call::Setting setting);

}  // namespace understory
