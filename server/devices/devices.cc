#include "server/devices/devices.h"

#include <algorithm>
#include <utility>

#include "models/base/status.h"

namespace understory {
namespace {

constexpr double kTurnNanoseconds = 500'000;
constexpr double kMostPassesInTurn = 16;
constexpr int64_t kFewestPassRows = 64;

}  // namespace

Devices::Devices(Options options)
    : options_(std::move(options)),
      cpu_threads_(options_.threads, {[this](int64_t rows) { options_.on_batch(rows, false); },
                                      options_.working_memory, options_.cpu.release_memory}),
      gpu_threads_(options_.gpu ? options_.gpu->streams : 0,
                   {[this](int64_t rows) { options_.on_batch(rows, true); }}) {}

void Devices::ReleaseIdleGpu() {
  if (++gpu_idle_periods_ == 2 && options_.gpu && !gpu_lost_) options_.gpu->release_memory();
}

const Device* Devices::gpu() const {
  return options_.gpu && (!gpu_lost_ || options_.gpu_required) ? &*options_.gpu : nullptr;
}

absl::Status Devices::FallBack(const absl::Status& failure, std::string_view model) {
  if (failure.ok()) return failure;
  const bool already_known = absl::IsInternal(failure) && gpu_lost_.exchange(true);
  if (!already_known) options_.on_gpu_failure(failure, model);
  return options_.gpu_required ? failure : absl::OkStatus();
}

bool Devices::PrefersGpu(const Engines& engines, Work work, double nanoseconds) const {
  return gpu() != nullptr && engines.gpu != nullptr && !work.reproducible &&
         nanoseconds >= engines.gpu_from[static_cast<int>(work.task)];
}

int Devices::ThreadsFor(int64_t rows) const {
  return std::min<int64_t>(options_.threads, (rows - 1) / kFewestPassRows + 1);
}

void Devices::Run(Job job, const Engines& engines, double row_nanoseconds, bool on_gpu) {
  if (!on_gpu || (gpu() == nullptr && !job.part.results->kept)) {
    job.engine = engines.cpu.get();
    // Full passes are the most efficient, but not if they leave threads idle.
    const int64_t blocks = (job.part.count - 1) / (kFewestPassRows * options_.threads) + 1;
    const int64_t pass_rows = std::min(job.engine->Capacity(job.work), blocks * kFewestPassRows);
    const double passes = kTurnNanoseconds / (pass_rows * row_nanoseconds + 1);
    job.turn_rows = pass_rows * static_cast<int64_t>(std::clamp(passes, 1.0, kMostPassesInTurn));
    if (!options_.borrows_callers || !job.quick || job.part.count > job.turn_rows ||
        job.engine->WorkingBytes(job.work) > kKeptWorkingBytes) {
      return cpu_threads_.Submit(std::move(job));
    }
    return std::move(job.done)(
        UnlessOutOfMemory([&] { return job.engine->Run(job.work, {&job.part, 1}); }));
  }
  if (gpu_lost_ && (options_.gpu_required || job.part.results->kept)) {
    return std::move(job.done)(absl::UnavailableError("this server's GPU has failed"));
  }
  gpu_idle_periods_ = 0;
  job.part.results->timing.on_gpu = true;
  // It is never quick: a GPU's thread holds a workspace while it pauses, so nothing may run then.
  Job attempt{.engine = engines.gpu.get(),
              .work = job.work,
              .part = job.part,
              .turn_rows = engines.gpu->Capacity(job.work),
              .cancelled = job.cancelled};
  attempt.done = [this, &engines, row_nanoseconds,
                  job = std::move(job)](const absl::Status& status) mutable {
    if (status.ok() || absl::IsCancelled(status)) return std::move(job.done)(status);
    const absl::Status verdict = UnlessOutOfMemory([&] {
      RETURN_IF_ERROR(Retryable(FallBack(status)));
      *job.part.results = Results(engines.cpu->shape(), job.work.task, job.part.count);
      return absl::OkStatus();
    });
    if (!verdict.ok()) return std::move(job.done)(verdict);
    Run(std::move(job), engines, row_nanoseconds, false);
  };
  gpu_threads_.Submit(std::move(attempt));
}

absl::Status Retryable(const absl::Status& status) {
  const bool passes = status.ok() || absl::IsInvalidArgument(status) || absl::IsDataLoss(status);
  return passes ? status : absl::UnavailableError(status.message());
}

}  // namespace understory
