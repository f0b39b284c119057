#include "server/scheduler/cpu_quota.h"

#include "models/base/scratch_folder.h"
#include "models/base/testing.h"

namespace understory {
namespace {

TEST(CpuQuota, TakesTheTightestGroupUnderV2) {
  const ScratchFolder root;
  root.Write("proc/self/cgroup", "0::/pods/a/b\n");
  root.Write("sys/fs/cgroup/pods/a/b/cpu.max", "max 100000\n");
  EXPECT_EQ(CpuQuota(root.path()), std::nullopt);
  root.Write("sys/fs/cgroup/pods/a/cpu.max", "250000 100000\n");
  root.Write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(CpuQuota(root.path()), 2.5);
}

TEST(CpuQuota, ReadsV1WhereTheContainerSeesOnlyItsOwnGroup) {
  const ScratchFolder root;
  root.Write("proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(CpuQuota(root.path()), std::nullopt);
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  EXPECT_EQ(CpuQuota(root.path()), 0.5);
}

}  // namespace
}  // namespace understory
