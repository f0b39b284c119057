// The bearer tokens in a file: one on each line, but for empty lines and those that start with #.
// "NAME: TOKEN" gives one the name by which the decision log knows its callers.
#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "models/base/mutex.h"
#include "server/security/watched_files.h"

namespace understory {

// It follows changes to the file within a second. Safe to use concurrently.
class Tokens {
 public:
  static absl::StatusOr<std::unique_ptr<Tokens>> Open(const std::filesystem::path& path, Log log);

  // Empty for an unknown token. It takes the same time however near that is to a right one.
  std::string NameOf(std::string_view token);
  bool Contains(std::string_view token) { return !NameOf(token).empty(); }

 private:
  using Digest = std::array<unsigned char, 32>;

  Tokens(const std::filesystem::path& path, Log log);
  static Digest DigestOf(std::string_view token);
  absl::Status Adopt(std::string_view text);

  Mutex mutex_;
  std::vector<std::pair<Digest, std::string>> named_ ABSL_GUARDED_BY(mutex_);
  bool opened_ = false;
  WatchedFiles file_;
};

}  // namespace understory
