// Arrays on the GPU that a caller in this process lends to its calls. A batch holds a *reference*
// in place of such cells, which means nothing without the loan. So no request names an address.
//
// The GPU's kernels read lent cells where they lie. So can the host, with the same ReadNumber, as
// it does to quote a cell in an error or a reason: the page that holds the cell is then copied
// over.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "models/base/mutex.h"
#include "models/batch/cells.h"

namespace understory {

// What lending needs of a GPU. Safe to use concurrently, whichever device is the thread's current.
class GpuMemory {
 public:
  virtual ~GpuMemory() = default;

  // INVALID_ARGUMENT unless this GPU can read the address.
  virtual absl::Status Check(const void* address) const = 0;
  // Waits for another library's stream. 1 is the legacy default stream, and 2 the thread's own.
  virtual absl::Status WaitFor(uintptr_t stream) const = 0;
  // To the GPU or from it.
  virtual absl::Status Copy(void* to, const void* from, int64_t bytes) const = 0;
  // Memory to hand out. It is freed only once all work on the GPU that may use it is done.
  virtual absl::StatusOr<std::shared_ptr<char>> Allocate(int64_t bytes) const = 0;
  // Whether all of these lent cells are finite numbers.
  virtual absl::StatusOr<bool> IsFinite(Cells cells, int64_t rows) const = 0;
};

// Arrays on the GPU that are to receive answers, laid out as those of Results. Any may be null.
struct KeptAnswers {
  explicit operator bool() const { return features != nullptr || margins != nullptr; }

  double* features = nullptr;
  double* margins = nullptr;
  double* predictions = nullptr;
  float* contributions = nullptr;
  int64_t first_row = 0;  // The row of these arrays at which the answers start.
};

// Safe to use concurrently, once `answers` is set.
class Loan {
 public:
  explicit Loan(const GpuMemory& gpu) : gpu_(gpu) {}

  // Checks where an array lies, and returns its number. `cells` gives its type, width and sentinel.
  // It must not be empty.
  absl::StatusOr<int64_t> Add(Cells cells, LentCells lent, int64_t rows);
  // A reference is two int64s: an array's number, and the first of the rows that are meant.
  absl::StatusOr<Cells> Find(std::string_view reference, int64_t rows, int64_t width) const;

  // Fails if the host could not copy a page. The call's answers then mean nothing.
  absl::Status status() const;

  KeptAnswers answers;

 private:
  class Pages final : public HostCopy {
   public:
    Pages(Loan& loan, const char* begin, const char* end);
    const char* At(const char* on_device) const override;

   private:
    struct Page {
      std::once_flag copied;
      std::vector<char> bytes;
    };

    Loan& loan_;
    const char* const begin_;
    const char* const end_;
    mutable std::vector<Page> pages_;
  };

  struct Array {
    Cells cells;
    LentCells lent;
    int64_t rows;
  };

  absl::Status Mirror(Strided& array, int64_t rows, int64_t width, int size)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const GpuMemory& gpu_;
  mutable Mutex mutex_;
  std::deque<Array> arrays_ ABSL_GUARDED_BY(mutex_);
  std::deque<Pages> copies_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace understory
