#include "models/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "absl/time/clock.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDescriptors = "/proc/self/fd/";

absl::Status IoError(const fs::path& path, std::string_view action) {
  const std::string cause = std::generic_category().message(errno);
  return Invalid(Printable(path.string()), ": it cannot be ", action, ": ", cause);
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const fs::path& path) {
  const std::string name = Printable(path.string());
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (error) return Invalid(name, ": ", error.message());
  if (size > kMaxFileBytes) {
    return Invalid(name, ": it has ", size, " bytes, and the limit is 4 GiB");
  }
  std::string bytes(size, '\0');
  if (!std::ifstream(path, std::ios::binary).read(bytes.data(), size)) return IoError(path, "read");
  return bytes;
}

absl::StatusOr<std::unique_ptr<DraftFile>> DraftFile::Create(const fs::path& path) {
  std::error_code error;
  if (fs::exists(path, error) && !fs::is_regular_file(path, error)) {
    return Invalid(Printable(path.string()), ": it is not a plain file, so it cannot be replaced");
  }
  std::unique_ptr<DraftFile> made(new DraftFile);
  made->path_ = path;
  made->resolved_ =
      fs::exists(path, error) ? fs::canonical(path, error) : fs::absolute(path, error);
  const fs::path folder = made->resolved_.parent_path();
  // It is hidden, so that a polling server or a reader of folders ignores it.
  made->draft_ = folder / absl::StrCat(".", made->resolved_.filename().string(), ".", getpid(), ".",
                                       absl::GetCurrentTimeNanos());
  struct stat old = {};
  const bool replaces = stat(made->resolved_.c_str(), &old) == 0;
  const mode_t mode = replaces ? 0600 : 0666;
  // A file without a name vanishes even if the process is killed. NFS has no such files.
  int& file = made->file_;
  if (fs::exists(kDescriptors, error)) {
    file = open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, mode);
  }
  if (file < 0) {
    file = open(made->draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file < 0) return IoError(path, "written");
    made->is_named_ = true;
  }
  if (!replaces) return made;
  // If the old group cannot be kept, the new group must not inherit its permissions.
  if (fchown(file, old.st_uid, old.st_gid) != 0 && fchown(file, -1, old.st_gid) != 0) {
    old.st_mode &= ~S_IRWXG;
  }
  if (fchmod(file, old.st_mode & 07777) != 0) return IoError(path, "written");
  return made;
}

DraftFile::~DraftFile() {
  if (file_ >= 0) close(file_);
  if (is_named_) unlink(draft_.c_str());
}

absl::Status DraftFile::Append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return IoError(path_, "written");
    if (written > 0) bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

absl::Status DraftFile::Commit() {
  if (fsync(file_) != 0) return IoError(path_, "written");
  is_named_ = is_named_ || linkat(AT_FDCWD, absl::StrCat(kDescriptors, file_).c_str(), AT_FDCWD,
                                  draft_.c_str(), AT_SYMLINK_FOLLOW) == 0;
  if (!is_named_ || rename(draft_.c_str(), resolved_.c_str()) != 0) {
    return IoError(path_, "written");
  }
  is_named_ = false;
  return absl::OkStatus();
}

absl::Status WriteFileAtomically(const fs::path& path, std::string_view contents) {
  ASSIGN_OR_RETURN(const std::unique_ptr<DraftFile> draft, DraftFile::Create(path));
  RETURN_IF_ERROR(draft->Append(contents));
  return draft->Commit();
}

}  // namespace understory
