#include "client/columns/arrow_library.h"

#include <dlfcn.h>

#include <filesystem>

#include "models/base/status.h"

namespace understory {

absl::StatusOr<const ArrowLibrary*> LoadArrow() {
  std::error_code error;
  const std::filesystem::path path =
      std::filesystem::canonical("/proc/self/exe", error).parent_path() / "understory_arrow.so";
  if (!std::filesystem::exists(path, error)) {
    return Invalid("Parquet and Arrow need ", path.string(), ", which the server's image leaves ",
                   "out; use the command from the wheel or from understory.tar.gz");
  }
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  const void* symbol = library == nullptr ? nullptr : dlsym(library, kArrowSymbol);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message for each thread.
  if (symbol == nullptr) return Invalid("Arrow's library cannot be loaded: ", dlerror());
  return static_cast<const ArrowLibrary*>(symbol);
}

}  // namespace understory
