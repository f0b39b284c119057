#include "server/scheduler/cpu_quota.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"

namespace understory {
namespace {

namespace fs = std::filesystem;

// No limit is written as "max" in v2 and as -1 in v1.
std::optional<double> QuotaOf(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

std::optional<double> MemoryLimitOf(const fs::path& group) {
  double limit = 0;
  if (!(std::ifstream(group / "memory.max") >> limit)) {
    std::ifstream(group / "memory.limit_in_bytes") >> limit;
  }
  return limit > 0 ? std::optional(limit) : std::nullopt;
}

std::optional<double> Tightest(const fs::path& root, const std::string& controller,
                               std::optional<double> (*limit_of)(const fs::path&)) {
  std::optional<double> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // "id:controllers:path", where v2 lists no controllers.
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    const fs::path mount = root / "sys/fs/cgroup" / (fields[1].empty() ? "" : controller);
    for (fs::path group = fs::path(fields[2]).relative_path();; group = group.parent_path()) {
      if (const auto quota = limit_of(mount / group)) {
        tightest = std::min(*quota, tightest.value_or(*quota));
      }
      if (group.empty()) break;
    }
  }
  return tightest;
}

}  // namespace

std::optional<double> CpuQuota(const fs::path& root) { return Tightest(root, "cpu", QuotaOf); }

int64_t UsableMemory(const fs::path& root) {
  constexpr double kStackBytes = 256 << 20;  // Mostly never touched, but that limit counts it.
  rlimit data = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_DATA, &data);
  const double machine = std::min(1.0 * sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                                  std::max(data.rlim_cur - kStackBytes, data.rlim_cur / 2.0));
  return static_cast<int64_t>(
      std::min(machine, Tightest(root, "memory", MemoryLimitOf).value_or(machine)));
}

int UsableCores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof(allowed), &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : std::thread::hardware_concurrency();
  return std::max(1,
                  static_cast<int>(std::min<double>(cores, std::ceil(CpuQuota().value_or(cores)))));
}

}  // namespace understory
