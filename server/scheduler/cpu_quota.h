// How many threads a container can keep busy, and how much memory it has.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace understory {

// The tightest CPU quota on this process's control group and those above it, in cores, under
// cgroup v1 or v2. Tests pass a `root` that stands in for "/".
std::optional<double> CpuQuota(const std::filesystem::path& root = "/");

// The cores that this process may run on, or its quota rounded up if that is fewer.
int UsableCores();

// The machine's memory in bytes, or if less, the tightest limit on this process's control groups or
// on its data segment.
int64_t UsableMemory(const std::filesystem::path& root = "/");

}  // namespace understory
