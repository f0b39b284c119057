#include "server/local/host.h"

#include <algorithm>

#include "kernels/cpu/cpu.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "server/calls/rows_methods.h"
#include "server/scheduler/cpu_quota.h"

namespace understory {

absl::StatusOr<std::unique_ptr<Host>> Host::Open(absl::StatusOr<Device> gpu, bool gpu_required,
                                                 int threads) {
  if (gpu_required) RETURN_IF_ERROR(gpu.status());
  Devices::Options devices{.cpu = cpu::OpenDevice(),
                           .gpu_required = gpu_required,
                           .threads = threads > 0 ? threads : UsableCores(),
                           .borrows_callers = true};
  if (gpu.ok()) devices.gpu = *std::move(gpu);
  return std::make_unique<Host>(std::move(devices));
}

Devices::Options Host::WithWarnings(Devices::Options devices) {
  if (devices.gpu_required) return devices;  // Its callers get the error.
  devices.on_gpu_failure = [this](const absl::Status& failure, std::string_view) {
    Warn(failure.message());
  };
  return devices;
}

void Host::Warn(std::string_view cause) {
  const MutexLock lock(mutex_);
  warning_ = absl::StrCat("the CPU is standing in for the GPU: ", cause);
}

std::string Host::TakeWarning() {
  const MutexLock lock(mutex_);
  return std::exchange(warning_, {});
}

std::shared_ptr<Budget> Host::AllMemory() {
  return std::make_shared<Budget>(UsableMemory(), "that is all the memory this process may have");
}

ServedModel::Loaded Host::Load(const std::string& key, const BundleFiles& files,
                               const v1::ModelVersion& id) {
  ASSIGN_OR_RETURN(Bundle bundle, ParseBundle(files, nullptr, memory_->left()));
  const std::string place = files.folder.empty() ? "." : Printable(files.folder.string());
  ASSIGN_OR_RETURN(auto model, ServedModel::Load(std::move(bundle), place, id, env_.resources));
  repository_.Publish(
      key, std::make_shared<Repository::Entry>(Repository::Entry{{{id.version(), {model}}}}));
  return model;
}

absl::StatusOr<std::shared_ptr<LocalCall>> Host::Start(std::string_view method,
                                                       std::shared_ptr<const Loan> loan) {
  const auto* found = std::ranges::find(kRowsMethods, method, &RowsMethod::name);
  if (found == std::end(kRowsMethods)) return Invalid("there is no method ", Quote(method));
  auto call = std::make_shared<LocalCall>(found->make({.env = env_,
                                                       .method = found->name,
                                                       .unary = found->kind == MethodKind::kUnary,
                                                       .loan = std::move(loan)}));
  call->Begin();
  return call;
}

}  // namespace understory
