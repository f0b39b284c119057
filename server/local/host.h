// Holds models and runs their calls inside the caller's own process, as the Python module does.
//
// It uses the same Call classes as the server, and so gives the same answers. It has none of what a
// shared server needs: no sockets, tokens or folder to watch, and no limit but memory.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "models/bundle/bundle_files.h"
#include "server/local/local_call.h"

namespace understory {

// Safe to use concurrently. It must outlive its calls, and the work of those that were abandoned.
class Host {
 public:
  // `gpu` is the result of opening one, or an error if none is wanted. With 0 threads it takes as
  // many as it has cores.
  static absl::StatusOr<std::unique_ptr<Host>> Open(absl::StatusOr<Device> gpu, bool gpu_required,
                                                    int threads);
  explicit Host(Devices::Options devices) : devices_(WithWarnings(std::move(devices))) {}

  // Checks the bundle as a server does. Requests name it by `key`, and its replies by `id`.
  ServedModel::Loaded Load(const std::string& key, const BundleFiles& files,
                           const v1::ModelVersion& id);
  // Calls in flight keep the model.
  void Unload(const std::string& key) { repository_.Publish(key, nullptr); }

  // `method` is the name of an RPC that brings rows, such as "ExplainStream".
  absl::StatusOr<std::shared_ptr<LocalCall>> Start(std::string_view method,
                                                   std::shared_ptr<const Loan> loan = nullptr);

  // Null if the host has no GPU, or has lost it.
  const GpuMemory* gpu_memory() const {
    return devices_.gpu() != nullptr ? devices_.gpu()->memory : nullptr;
  }
  // Notes why work that was meant for a GPU went to the CPU. TakeWarning says so once.
  void Warn(std::string_view cause);
  std::string TakeWarning();

 private:
  static constexpr int64_t kUnlimited = int64_t{1} << 50;
  // Longer work is streamed, so that its caller can show progress.
  static constexpr double kMostUnarySeconds = 0.5;

  static std::shared_ptr<Budget> AllMemory();
  Devices::Options WithWarnings(Devices::Options devices);

  Mutex mutex_;
  std::string warning_ ABSL_GUARDED_BY(mutex_);
  const ServerOptions options_{.max_work_seconds = kUnlimited};
  const std::shared_ptr<Budget> memory_ = AllMemory();
  Metrics metrics_;
  Admission admission_{{.limit = {kUnlimited, kUnlimited, kUnlimited}}};
  Repository repository_;
  Devices devices_;
  TaskThread slow_;
  const CallEnvironment env_{
      .options = options_,
      .repository = repository_,
      .admission = admission_,
      .resources = {devices_, memory_, options_.background_table_mib << 20, memory_},
      .preparing = slow_,
      .fitting = slow_,
      .metrics = metrics_,
      .fit_memory = memory_,
      .most_unary_seconds = kMostUnarySeconds};
};

}  // namespace understory
