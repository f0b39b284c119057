// The CPU and perhaps a GPU: their threads, where a job runs, and what happens if the GPU fails.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/devices/engines.h"
#include "server/scheduler/scheduler.h"

namespace understory {

// Safe to use concurrently.
class Devices {
 public:
  struct Options {
    Device cpu;
    std::optional<Device> gpu;
    bool gpu_required = false;
    int64_t gpu_min_rows = 0;                // If set, it replaces the crossover that is measured.
    std::shared_ptr<Budget> gpu_memory;      // What the GPU allocates from, if that is counted.
    std::shared_ptr<Budget> working_memory;  // For the CPU's threads; null for no limit.
    int threads = 1;                         // For the CPU. A GPU has one for each of its streams.
    // A quick job of one turn runs on the thread that submits it, which spares two wake-ups.
    bool borrows_callers = false;

    // Hears of each failure that FallBack is given, but of only the first fatal one.
    std::function<void(const absl::Status&, std::string_view model)> on_gpu_failure =
        [](const absl::Status&, std::string_view) {};
    std::function<void(int64_t rows, bool on_gpu)> on_batch = [](int64_t, bool) {};
  };

  explicit Devices(Options options);

  const Options& options() const { return options_; }
  const Device& cpu() const { return options_.cpu; }
  // Null if there is none, or if it was lost and the CPU has taken over.
  const Device* gpu() const;
  bool gpu_lost() const { return gpu_lost_; }
  int64_t gpu_bytes() const { return options_.gpu_memory ? options_.gpu_memory->used() : 0; }

  // The one rule for a GPU's failure, whether in a load, a check, a batch or a fit. It reports the
  // failure, and returns OK if the caller is to go on with the CPU. Where the GPU is required, it
  // returns the failure instead. An INTERNAL failure is fatal: CUDA's errors, but for lack of
  // memory, leave the GPU in a state that no later call can trust. OK passes through.
  absl::Status FallBack(const absl::Status& failure, std::string_view model = "");

  // Whether the GPU would be the quicker for this many nanoseconds of CPU work.
  bool PrefersGpu(const Engines& engines, Work work, double nanoseconds) const;
  // How many of the CPU's threads Run keeps busy with that many rows.
  int ThreadsFor(int64_t rows) const;

  // Gives the job its engine and the size of its turns, and submits it. `engines` must live until
  // it is done.
  void Run(Job job, const Engines& engines, double row_nanoseconds, bool on_gpu);
  // Runs a short task on one of the CPU's threads.
  void Post(absl::AnyInvocable<void() &&> task) { cpu_threads_.Post(std::move(task)); }

  // Frees the GPU's buffers if it has run jobs since the call before last, but none since the last.
  void ReleaseIdleGpu();

 private:
  const Options options_;
  std::atomic<bool> gpu_lost_ = false;
  std::atomic<int> gpu_idle_periods_ = 2;
  Scheduler cpu_threads_;
  Scheduler gpu_threads_;  // It hands failed jobs to the CPU's threads, and so must end first.
};

// A failure of this server's own, as a caller should get it: UNAVAILABLE, since another server, or
// this one later, may well succeed. OK, INVALID_ARGUMENT and DATA_LOSS pass through.
absl::Status Retryable(const absl::Status& status);

// Sets engines.gpu_from. To measure it, it times both devices on ever larger batches of invented
// rows, for a tenth of a second or so. The GPU must beat all the threads that would share a batch.
absl::Status FindCrossover(Engines& engines, std::string_view model, Devices& devices);

}  // namespace understory
