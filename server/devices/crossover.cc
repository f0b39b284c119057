// Finds how large a batch must be for the GPU to answer sooner than the CPU.
#include <algorithm>
#include <chrono>
#include <cmath>

#include "kernels/self_check.h"
#include "models/base/status.h"
#include "server/devices/devices.h"

namespace understory {
namespace {

constexpr int64_t kMostTimedRows = 1 << 16;
constexpr int64_t kMostTimedCells = 1 << 22;
constexpr double kLongestSeconds = 0.005;

// The better of two runs.
absl::StatusOr<double> Seconds(const Engine& engine, Task task, const Rows& probes, int64_t count) {
  double best = HUGE_VAL;
  for (int run = 0; run < 2; ++run) {
    Results results(engine.shape(), task, count);
    std::vector<Part> parts;
    for (int64_t at = 0; at < count; at += probes.count) {
      parts.push_back({&probes, 0, std::min(probes.count, count - at), &results, at});
    }
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(engine.Run({task}, parts));
    best = std::min(
        best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

absl::StatusOr<double> CrossoverRows(const Engines& engines, Task task, const Rows& probes,
                                     const Devices& devices) {
  const Shape shape = engines.cpu->shape();
  const int64_t cells = std::max(shape.features, shape.outputs * shape.contributors);
  for (int64_t count = 1; count <= kMostTimedRows && count * cells <= kMostTimedCells; count *= 4) {
    // One thread's share stands for the pool, which live calls may be using.
    ASSIGN_OR_RETURN(const double cpu,
                     Seconds(*engines.cpu, task, probes, count / devices.ThreadsFor(count)));
    ASSIGN_OR_RETURN(const double gpu, Seconds(*engines.gpu, task, probes, count));
    if (gpu < cpu) return count;
    // A GPU's time barely grows until it is full, so a close race is worth another round.
    if ((cpu > kLongestSeconds && gpu > 4 * cpu) || gpu > 64 * kLongestSeconds ||
        cpu > 16 * kLongestSeconds) {
      break;
    }
  }
  return HUGE_VAL;
}

}  // namespace

absl::Status FindCrossover(Engines& engines, std::string_view model, Devices& devices) {
  const Devices::Options& options = devices.options();
  if (options.gpu_required) engines.gpu_from.fill(0);
  if (options.gpu_required || engines.gpu == nullptr) return absl::OkStatus();
  const Rows probes = ProbeRows(*engines.plan, ProbeCount(*engines.plan));
  for (const Task task : {Task::kTransform, Task::kPredict, Task::kExplain}) {
    if (task > engines.plan->FullestTask()) break;
    const absl::StatusOr<double> rows = options.gpu_min_rows > 0
                                            ? static_cast<double>(options.gpu_min_rows)
                                            : CrossoverRows(engines, task, probes, devices);
    if (!rows.ok()) {
      engines.gpu = nullptr;
      return devices.FallBack(engines.gpu_failure = rows.status(), model);
    }
    engines.gpu_from[static_cast<int>(task)] = *rows * engines.cost.RowNanoseconds(task);
  }
  return absl::OkStatus();
}

}  // namespace understory
