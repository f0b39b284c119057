// The Open Inference Protocol, which Triton's and KServe's clients speak. See docs/triton.md.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/grpc/service.h"

namespace understory {

// What the protocol tells of the server itself.
struct ServerFacts {
  std::string version;
  std::function<bool()> is_live;
  std::function<bool()> is_ready;
};

// inference.GRPCInferenceService. Every model in the repository must have trees.
std::unique_ptr<grpc::Service> MakeTensorService(const AdminHandler& handler,
                                                 const ServerFacts& facts);

// ModelInfer and ModelStreamInfer.
std::unique_ptr<Call> MakeTensorCall(Call::Setting setting);

}  // namespace understory
