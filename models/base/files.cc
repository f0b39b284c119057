#include "models/base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

namespace fs = std::filesystem;

absl::Status IoError(const fs::path& path, std::string_view action) {
  const std::string cause = std::generic_category().message(errno);
  return Invalid(Printable(path.string()), ": it cannot be ", action, ": ", cause);
}

bool WriteAll(int file, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = write(file, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) contents.remove_prefix(written);
  }
  return fsync(file) == 0;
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

absl::Status WriteFileAtomically(const fs::path& path, std::string_view contents) {
  std::error_code error;
  if (fs::exists(path, error) && !fs::is_regular_file(path, error)) {
    return Invalid(Printable(path.string()), ": it is not a plain file, so it cannot be replaced");
  }
  // Write through a symbolic link. The draft is hidden, so that a polling server ignores it.
  const fs::path resolved = fs::exists(path, error) ? fs::canonical(path, error) : path;
  const fs::path draft =
      resolved.parent_path() / absl::StrCat(".", resolved.filename().string(), ".", getpid());
  struct stat old = {};
  const bool replaces = stat(resolved.c_str(), &old) == 0;
  const int file =
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
  if (file < 0) return IoError(path, "written");
  // If the old group cannot be kept, the new group must not inherit its permissions.
  if (replaces && fchown(file, old.st_uid, old.st_gid) != 0 && fchown(file, -1, old.st_gid) != 0) {
    old.st_mode &= ~S_IRWXG;
  }
  const bool written =
      (!replaces || fchmod(file, old.st_mode & 07777) == 0) && WriteAll(file, contents);
  if (close(file) == 0 && written && rename(draft.c_str(), resolved.c_str()) == 0) {
    return absl::OkStatus();
  }
  absl::Status status = IoError(path, "written");
  unlink(draft.c_str());
  return status;
}

}  // namespace understory
