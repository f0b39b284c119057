// Reads and writes whole files. Every error starts with the file's name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace understory {

inline constexpr uint64_t kMaxFileBytes = uint64_t{1} << 32;

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Readers see the old contents or the new, and never a part, even after a crash. A file that is
// replaced keeps its mode, and its owner and group as far as this process may set them.
absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view contents);

}  // namespace understory
