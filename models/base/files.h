// Reads and replaces whole files. Every error starts with the file's name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace understory {

inline constexpr uint64_t kMaxFileBytes = uint64_t{1} << 32;

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// A file's next contents. Readers see the old contents or the new, and never a part, even after a
// crash. A file that is replaced keeps its mode, and its owner and group as far as this process may
// set them. A draft that is not committed leaves nothing behind.
class DraftFile {
 public:
  static absl::StatusOr<std::unique_ptr<DraftFile>> Create(const std::filesystem::path& path);
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  ~DraftFile();

  absl::Status Append(std::string_view bytes);
  absl::Status Commit();

 private:
  DraftFile() = default;

  std::filesystem::path path_;
  std::filesystem::path resolved_;  // Where any symbolic link leads.
  std::filesystem::path draft_;
  int file_ = -1;
  bool is_named_ = false;
};

absl::Status WriteFileAtomically(const std::filesystem::path& path, std::string_view contents);

}  // namespace understory
