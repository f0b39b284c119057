#include "server/housekeeping.h"

#include <malloc.h>
#include <sys/resource.h>

#include "models/base/repeat.h"

namespace understory {

// NOLINTBEGIN(concurrency-mt-unsafe): it runs before the threads that allocate.
void TuneAllocator() {
  // Left alone, glibc raises these thresholds to 32 and 64 MiB for each of its many arenas, and
  // malloc_trim never frees the top of any but the first.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 2 << 20);
  // A limit on the data segment counts the most that each arena has ever held, resident or not.
  rlimit data = {};
  if (getrlimit(RLIMIT_DATA, &data) == 0 && data.rlim_cur != RLIM_INFINITY) mallopt(M_ARENA_MAX, 1);
}

void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}
// NOLINTEND(concurrency-mt-unsafe)

void AllowMoreFiles() {
  rlimit files = {};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

std::jthread StartHousekeeping(const CallEnvironment& env, UploadMeter& uploads) {
  constexpr int kTicksInSecond = 10;
  constexpr int kUnusedSeconds = 30;
  return Repeat(std::chrono::duration<double>(1.0 / kTicksInSecond),
                [&, ticks = int64_t{0}]() mutable {
                  env.admission.MakeRoomForWaiters();
                  if (++ticks % kTicksInSecond != 0) return;
                  uploads.Fade();
                  for (const auto& model : env.repository.PinAll(std::nullopt)) {
                    model->scorer().ForgetExplainers(absl::Seconds(kUnusedSeconds));
                  }
                  if (ticks / kTicksInSecond % kUnusedSeconds == 0) {
                    env.resources.devices.ReleaseIdleGpu();
                  }
                  malloc_trim(0);  // The allocator would keep freed pages for itself.
                });
}

}  // namespace understory
