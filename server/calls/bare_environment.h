// What calls need, on the CPU and with no gRPC around it, for tests and benchmarks.
#pragma once

#include "kernels/cpu/cpu.h"
#include "server/calls/environment.h"

namespace understory {

struct BareEnvironment {
  explicit BareEnvironment(int threads) : devices({.cpu = cpu::OpenDevice(), .threads = threads}) {}

  const ServerOptions options;
  Metrics metrics;
  Admission admission{{.limit = {1'000'000'000, 1 << 30, 100}, .patience = absl::ZeroDuration()}};
  Repository repository;
  Devices devices;
  TaskThread slow;
  const CallEnvironment env{options, repository, admission, {devices}, slow, slow, metrics};
};

}  // namespace understory
