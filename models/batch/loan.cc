#include "models/batch/loan.h"

#include <algorithm>

#include "models/base/status.h"

namespace understory {
namespace {

constexpr int64_t kPageBytes = 1 << 20;

}  // namespace

Loan::Pages::Pages(Loan& loan, const char* begin, const char* end)
    : loan_(loan), begin_(begin), end_(end), pages_((end - begin - 1) / kPageBytes + 1) {}

const char* Loan::Pages::At(const char* on_device) const {
  const int64_t within = (on_device - begin_) % kPageBytes;
  Page& page = pages_[(on_device - begin_) / kPageBytes];
  std::call_once(page.copied, [&] {
    const char* start = on_device - within;
    page.bytes.resize(std::min(kPageBytes, end_ - start));
    const absl::Status copied = loan_.gpu_.Copy(page.bytes.data(), start, std::ssize(page.bytes));
    const MutexLock lock(loan_.mutex_);
    loan_.status_.Update(copied);
  });
  return &page.bytes[within];
}

absl::Status Loan::Mirror(Strided& array, int64_t rows, int64_t width, int size) {
  const int64_t down = (rows - 1) * array.row_bytes;
  const int64_t across = (width - 1) * array.column_bytes;
  if (reinterpret_cast<uintptr_t>(array.data) % size != 0 ||
      (rows > 1 && array.row_bytes % size != 0) || (width > 1 && array.column_bytes % size != 0)) {
    return Invalid("its cells are not aligned to their size, as a GPU needs; copy it");
  }
  const char* begin = array.data + std::min<int64_t>(down, 0) + std::min<int64_t>(across, 0);
  const char* end = begin + std::abs(down) + std::abs(across) + size;
  RETURN_IF_ERROR(gpu_.Check(begin));
  if (!gpu_.Check(end - 1).ok()) return Invalid("its shape and strides reach past its memory");
  array.copy = &copies_.emplace_back(*this, begin, end);
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Loan::Add(Cells cells, LentCells lent, int64_t rows) {
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(Mirror(lent.values, rows, cells.width, SizeOf(cells.type)));
  if (lent.present.data != nullptr) {
    RETURN_IF_ERROR(At(Mirror(lent.present, rows, cells.width, 1), "its mask"));
  }
  cells.layout = Layout::kLent;
  arrays_.push_back({cells, lent, rows});
  return arrays_.size() - 1;
}

absl::StatusOr<Cells> Loan::Find(std::string_view reference, int64_t rows, int64_t width) const {
  const MutexLock lock(mutex_);
  if (reference.size() != 16 || LoadAt<uint64_t>(reference.data(), 0) >= arrays_.size()) {
    return Invalid("no such array was lent");
  }
  const Array& array = arrays_[LoadAt<int64_t>(reference.data(), 0)];
  Cells cells = array.cells;
  cells.lent = &array.lent;
  cells.first_lent_row = LoadAt<int64_t>(reference.data(), 1);
  if (cells.width != width) return Invalid("a row has ", cells.width, " values, but needs ", width);
  if (cells.first_lent_row < 0 || cells.first_lent_row > array.rows - rows) {
    return Invalid("it has too few rows");
  }
  return cells;
}

absl::Status Loan::status() const {
  const MutexLock lock(mutex_);
  return status_;
}

}  // namespace understory
