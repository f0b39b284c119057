// Writes one chain of records to files that rotate. Each record holds the digest of the one before.
//
//   FOLDER/decisions-20270104T093000Z-1f2e3d4c-000000000001.jsonl
//                    the writer                 the sequence of its first record
//
// A file is locked while it is being written, which tells other processes to leave it alone.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace understory {

// For one thread at a time. After any failure it must be destroyed, and a new chain begun.
class ChainWriter {
 public:
  // Makes the folder if need be. It fails unless that has some room to spare.
  static absl::StatusOr<std::unique_ptr<ChainWriter>> Begin(const std::filesystem::path& folder);
  ChainWriter(const ChainWriter&) = delete;
  ~ChainWriter();

  // Returns once the records would survive a power cut. If it fails, it truncates them away.
  absl::Status Commit(std::span<const std::string_view> records);
  // Goes on in a new file.
  absl::Status Rotate();

  const std::filesystem::path& path() const { return path_; }
  const std::string& digest() const { return digest_; }
  int64_t bytes() const { return bytes_; }
  // How long the file has held more than its opening record.
  std::chrono::steady_clock::duration age() const;
  std::chrono::steady_clock::time_point opened() const { return opened_; }

 private:
  explicit ChainWriter(std::filesystem::path folder);
  absl::Status OpenFile();
  absl::Status Write(std::span<const std::string_view> records);

  const std::filesystem::path folder_;
  const std::string writer_;
  uint64_t sequence_ = 0;
  std::string digest_;

  std::filesystem::path path_;
  int file_ = -1;
  int64_t bytes_ = 0;  // That have been committed.
  std::chrono::steady_clock::time_point opened_;
  std::optional<std::chrono::steady_clock::time_point> first_used_;
};

// The digest of the file's last record, or empty if it does not end in one.
std::string LastDigestIn(const std::filesystem::path& file);

// These two pass over the files that are being written.

// A crash can leave half a record after a file's last line end; its caller was never answered.
// Moves each such fragment to FILE.torn, and returns the names of the files that had one.
std::vector<std::string> MendTornFiles(const std::filesystem::path& folder);
std::vector<std::filesystem::path> FilesOlderThan(std::chrono::duration<double> age,
                                                  const std::filesystem::path& folder);

}  // namespace understory
