#include "server/devices/engines.h"

#include <algorithm>

#include "kernels/self_check.h"
#include "models/base/status.h"
#include "server/devices/devices.h"

namespace understory {
namespace {

absl::Status AdoptIfItAgrees(absl::StatusOr<std::unique_ptr<Engine>> gpu,
                             std::initializer_list<const Rows*> checks, Engines& engines) {
  RETURN_IF_ERROR(gpu.status());
  for (const Rows* rows : checks) {
    RETURN_IF_ERROR(At(CheckAgreement(*engines.plan, **gpu, *engines.cpu, *rows),
                       "the GPU failed its check against the CPU"));
  }
  engines.gpu = *std::move(gpu);
  return absl::OkStatus();
}

}  // namespace

int ProbeCount(const Plan& plan) {
  const int64_t cells = std::max<int64_t>(plan.outputs() * plan.layout->width, 1);
  return std::clamp<int64_t>((int64_t{1} << 24) / cells, 1, 70);
}

absl::StatusOr<Engines> Engines::Load(const std::shared_ptr<const Plan>& plan,
                                      const Devices& devices) {
  Engines engines{plan, CostModel(*plan), {plan->layout}};
  ASSIGN_OR_RETURN(engines.cpu, devices.cpu().load(plan));
  return engines;
}

absl::Status Engines::Warm(const Rows& examples, std::string_view model, Devices& devices) {
  const Device* device = devices.gpu();
  if (device == nullptr) return cpu->Run({plan->FullestTask()}, ProbeRows(*plan, 1)).status();
  const Rows probes = ProbeRows(*plan, ProbeCount(*plan));
  gpu_failure = AdoptIfItAgrees(device->load(plan), {&probes, &examples}, *this);
  return devices.FallBack(gpu_failure, model);
}

absl::StatusOr<Engines> Engines::With(Explainer other) const {
  Engines engines{.plan = plan, .cost = cost, .explainer = std::move(other), .gpu_from = gpu_from};
  ASSIGN_OR_RETURN(engines.cpu, cpu->With(engines.explainer));
  return engines;
}

absl::Status Engines::FollowToGpu(const Engines& origin, std::string_view model, Devices& devices) {
  gpu_failure = absl::OkStatus();
  if (origin.gpu == nullptr || devices.gpu() == nullptr) return absl::OkStatus();
  // Other units run the same kernels, but have no scale to judge their differences by.
  const Rows probes = explainer.unit == Unit::kMargin ? ProbeRows(*plan, 2) : Rows();
  gpu_failure = AdoptIfItAgrees(origin.gpu->With(explainer), {&probes}, *this);
  return devices.FallBack(gpu_failure, model);
}

}  // namespace understory
