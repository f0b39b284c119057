#include "server/decisions/chain_writer.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/digest/sha256.h"
#include "server/decisions/record.h"

namespace understory {
namespace {

namespace fs = std::filesystem;

constexpr int kCreate = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
constexpr mode_t kOwnerAlone = 0600;
constexpr size_t kWriteBytes = 256 << 10;
constexpr size_t kSpareBytes = 64 << 10;

absl::Status Failure(const fs::path& path) {
  const std::error_code error(errno, std::generic_category());
  return absl::UnavailableError(absl::StrCat(Printable(path.string()), ": ", error.message()));
}

bool WriteAll(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return true;
}

absl::Status WriteNewFile(const fs::path& path, std::string_view bytes) {
  const int file = open(path.c_str(), kCreate, kOwnerAlone);
  const absl::Cleanup closer = [file] { close(file); };
  return file >= 0 && WriteAll(file, bytes) && fdatasync(file) == 0 ? absl::OkStatus()
                                                                    : Failure(path);
}

absl::Status SyncFolder(const fs::path& folder) {
  const int file = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const absl::Cleanup closer = [file] { close(file); };
  return file >= 0 && (fsync(file) == 0 || errno == EINVAL) ? absl::OkStatus() : Failure(folder);
}

// Calls `use` with each of the log's files that no process is writing, open and locked.
template <typename Use>
void ForEachIdleFile(const fs::path& folder, const Use& use) {
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    const std::string name = it->path().filename();
    if (!name.starts_with("decisions-") || !(name.ends_with(".jsonl") || name.ends_with(".torn"))) {
      continue;
    }
    const int file = open(it->path().c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    const absl::Cleanup closer = [file] { close(file); };
    struct stat facts = {};
    // An empty file may be one that its writer is about to lock.
    if (fstat(file, &facts) == 0 && facts.st_size > 0 && flock(file, LOCK_EX | LOCK_NB) == 0 &&
        fstat(file, &facts) == 0) {
      use(it->path(), file, facts);
    }
  }
}

}  // namespace

ChainWriter::ChainWriter(fs::path folder)
    : folder_(std::move(folder)),
      writer_(absl::StrFormat("%s-%08x",
                              absl::FormatTime("%Y%m%dT%H%M%SZ", absl::Now(), absl::UTCTimeZone()),
                              std::random_device()())) {}

ChainWriter::~ChainWriter() {
  if (file_ >= 0 && bytes_ == 0) unlink(path_.c_str());
  close(file_);
}

absl::StatusOr<std::unique_ptr<ChainWriter>> ChainWriter::Begin(const fs::path& folder) {
  std::error_code error;
  if (fs::create_directories(folder, error)) {
    fs::permissions(folder, fs::perms::owner_all, error);
    SyncFolder(folder / "..").IgnoreError();
  }
  if (error) return Invalid(Printable(folder.string()), ": ", error.message());
  std::unique_ptr<ChainWriter> chain(new ChainWriter(folder));
  // One small record may fit on a disk that has no room for calls.
  const fs::path trial = folder / (".room-" + chain->writer_);
  const absl::Status has_room = WriteNewFile(trial, std::string(kSpareBytes, '\n'));
  unlink(trial.c_str());
  RETURN_IF_ERROR(has_room);
  RETURN_IF_ERROR(chain->OpenFile());
  return chain;
}

absl::Status ChainWriter::OpenFile() {
  close(file_);
  bytes_ = 0;
  path_ = folder_ / absl::StrFormat("decisions-%s-%012d.jsonl", writer_, sequence_ + 1);
  file_ = open(path_.c_str(), kCreate, kOwnerAlone);
  if (file_ < 0) return Failure(path_);
  flock(file_, LOCK_EX);  // Where there are no locks, others cannot take one either.
  RETURN_IF_ERROR(Commit({{RecordOfEvent({.kind = "opened"})}}));
  first_used_.reset();
  opened_ = std::chrono::steady_clock::now();
  return SyncFolder(folder_);
}

absl::Status ChainWriter::Write(std::span<const std::string_view> records) {
  std::string buffer;
  int64_t bytes = 0;
  for (size_t i = 0; i < records.size(); ++i) {
    const std::string link =
        absl::StrCat(R"(,"writer":")", writer_, R"(","sequence":)", ++sequence_, R"(,"previous":)",
                     digest_.empty() ? "null" : absl::StrCat("\"", digest_, "\""));
    digest_ = Sha256({records[i], link});
    absl::StrAppend(&buffer, records[i], link, R"(,"digest":")", digest_, "\"}\n");
    if (buffer.size() < kWriteBytes && i + 1 < records.size()) continue;
    if (!WriteAll(file_, buffer)) return Failure(path_);
    bytes += std::ssize(buffer);
    buffer.clear();
  }
  struct stat facts = {};
  if (fdatasync(file_) != 0 || fstat(file_, &facts) != 0) return Failure(path_);
  if (facts.st_nlink == 0 || facts.st_size != bytes_ + bytes) {
    return absl::UnavailableError(Printable(path_.string()) +
                                  ": it was removed or changed while it was being written");
  }
  bytes_ += bytes;
  return absl::OkStatus();
}

absl::Status ChainWriter::Commit(std::span<const std::string_view> records) {
  if (!first_used_) first_used_ = std::chrono::steady_clock::now();
  absl::Status status = Write(records);
  if (!status.ok() && lseek(file_, 0, SEEK_END) > bytes_) std::ignore = ftruncate(file_, bytes_);
  return status;
}

absl::Status ChainWriter::Rotate() {
  RETURN_IF_ERROR(Commit({{RecordOfEvent({.kind = "rotated"})}}));
  return OpenFile();
}

std::chrono::steady_clock::duration ChainWriter::age() const {
  const auto now = std::chrono::steady_clock::now();
  return now - first_used_.value_or(now);
}

std::string LastDigestIn(const fs::path& file) {
  std::string digest(64, ' ');
  std::ifstream(file).seekg(-std::ssize(digest) - 3, std::ios::end).read(digest.data(), 64);
  return std::ranges::all_of(digest, absl::ascii_isxdigit) ? digest : "";
}

std::vector<std::string> MendTornFiles(const fs::path& folder) {
  std::vector<std::string> mended;
  ForEachIdleFile(folder, [&](const fs::path& path, int file, const struct stat& facts) {
    std::string tail;
    size_t line_end = std::string::npos;
    for (int64_t size = 1; line_end == std::string::npos && std::ssize(tail) < facts.st_size;
         size *= 64) {
      tail.resize(std::min<int64_t>(size, facts.st_size));
      if (pread(file, tail.data(), tail.size(), facts.st_size - std::ssize(tail)) <
          std::ssize(tail)) {
        return;
      }
      line_end = tail.rfind('\n');
    }
    tail.erase(0, line_end + 1);
    if (!tail.empty() && path.extension() == ".jsonl" &&
        WriteNewFile(path.string() + ".torn", tail).ok() &&
        ftruncate(file, facts.st_size - std::ssize(tail)) == 0) {
      mended.push_back(path.filename());
    }
  });
  return mended;
}

std::vector<fs::path> FilesOlderThan(std::chrono::duration<double> age, const fs::path& folder) {
  std::vector<fs::path> old;
  ForEachIdleFile(folder, [&](const fs::path& path, int /*file*/, const struct stat& facts) {
    const absl::Duration idle = absl::Now() - absl::TimeFromTimespec(facts.st_mtim);
    if (absl::ToDoubleSeconds(idle) > age.count()) old.push_back(path);
  });
  std::ranges::sort(old);
  return old;
}

}  // namespace understory
