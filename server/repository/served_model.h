// One version of a model, ready to answer: read, compiled, uploaded, warmed and checked.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/engine.h"
#include "kernels/plan/plan.h"
#include "understory/v1/models.pb.h"

namespace understory {

struct Devices {
  Device cpu;
  std::optional<Device> gpu;
  bool gpu_required = false;  // A model that fails on the GPU is refused, not served from the CPU.
};

// Immutable once loaded. Holding a pointer to it pins the version.
struct ServedModel {
  static absl::StatusOr<std::shared_ptr<const ServedModel>> Load(const std::filesystem::path& path,
                                                                 const std::string& name,
                                                                 uint32_t version,
                                                                 const Devices& devices);

  const Schema& schema() const { return plan->program.schema(); }
  const v1::ModelVersion& id() const { return description.id(); }
  bool RunsOnGpu(Work work) const { return gpu != nullptr && !work.reproducible; }
  const Engine& EngineFor(Work work) const { return RunsOnGpu(work) ? *gpu : *cpu; }

  // How many rows to run at a time: a whole pass on a GPU, and about half a millisecond on a CPU.
  int64_t SliceRows(Work work) const;

  std::shared_ptr<const Plan> plan;
  std::unique_ptr<Engine> cpu;
  std::unique_ptr<Engine> gpu;  // Null if there is no GPU or the model failed on it,
  absl::Status gpu_failure;     // and then why: DATA_LOSS if its answers differed from the CPU's.

  v1::Model description;
  double threshold = 0.5;  // See ModelFacts.
  // For working out the size of a reply.
  int64_t all_name_bytes = 0;
  int64_t longest_name = 0;  // Of any column or class.
};

}  // namespace understory
