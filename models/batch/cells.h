// Typed views of the buffers in a request, and functions that read one cell from them. A cell is
// one row's value in one column. The functions compile for both the CPU and the GPU.
#pragma once

#include <cmath>
#include <cstdint>

#include "models/base/host_device.h"

namespace understory {

// In the order of understory.v1.DataType.
enum class DataType : uint8_t {
  kFloat32 = 1,
  kFloat64,
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  // Only lent cells have these.
  kFloat16,
  kBFloat16,
};

UNDERSTORY_HOST_DEVICE int SizeOf(DataType type) {
  using enum DataType;
  if (type == kBool || type == kInt8 || type == kUint8) return 1;
  if (type == kInt16 || type == kUint16 || type > kUint64) return 2;
  return type == kFloat32 || type == kInt32 || type == kUint32 ? 4 : 8;
}

// One numeric cell. If `is_integer`, `integer` is exact even above 2^53, where `real` may not be.
struct Number {
  double real = kMissing;
  int64_t integer = 0;
  bool is_integer = false;
};

UNDERSTORY_HOST_DEVICE Number FromInteger(int64_t value) {
  return {static_cast<double>(value), value, true};
}

UNDERSTORY_HOST_DEVICE Number FromReal(double value) {
  const bool whole = value >= -0x1p63 && value < 0x1p63 && value == std::trunc(value);
  return {value, whole ? static_cast<int64_t>(value) : 0, whole};
}

// Returns a number's lookup key in a vocabulary of reals or of integers. -0 and +0 share a key.
UNDERSTORY_HOST_DEVICE uint64_t KeyOf(Number number, bool among_reals) {
  return among_reals ? BitCast<uint64_t>(number.real + 0.0) : number.integer;
}

// One text cell. Its data is null if a dictionary marks it as missing.
struct Bytes {
  const char* data = nullptr;
  uint32_t size = 0;
};

// Gives the host the bytes at an address on the GPU.
class HostCopy {
 public:
  virtual const char* At(const char* on_device) const = 0;

 protected:
  ~HostCopy() = default;
};

// A matrix in the GPU's memory. A stride may be zero or negative.
struct Strided {
  UNDERSTORY_HOST_DEVICE const char* At(int64_t row, uint32_t position) const {
    const char* address = data + row * row_bytes + position * column_bytes;
#ifdef __CUDA_ARCH__
    return address;
#else
    return copy->At(address);
#endif
  }

  const char* data = nullptr;
  int64_t row_bytes = 0;
  int64_t column_bytes = 0;
  const HostCopy* copy = nullptr;
};

// See loan.h.
struct LentCells {
  Strided values;
  Strided present;  // A byte for each cell, which is zero if it is missing. It may have no data.
};

enum class Layout : uint8_t { kDense, kSparse, kText, kLent };

// A checked view of one column or block, laid out as in batch.proto. It owns nothing. A buffer that
// the caller left out is null.
struct Cells {
  Layout layout = Layout::kDense;
  DataType type = DataType::kFloat64;
  bool codes = false;           // Numbers are positions in the column's vocabulary.
  bool absent_is_zero = false;  // Whether a cell that a sparse row omits is zero or missing.
  bool has_sentinel = false;
  uint32_t width = 1;
  uint32_t dictionary_size = 0;  // The number of strings, if text has `indices`.
  Number sentinel;
  const char* values = nullptr;
  const char* validity = nullptr;
  const char* offsets = nullptr;
  const char* indices = nullptr;
  const LentCells* lent = nullptr;  // In place of those four.
  int64_t first_lent_row = 0;
};

// Its bits are those of a float32 with a shorter exponent, whose bias is less by 112.
UNDERSTORY_HOST_DEVICE double FromFloat16(uint32_t bits) {
  const bool is_finite = (bits & 0x7c00) != 0x7c00;
  const uint32_t wide =
      (bits & 0x8000) << 16 | (bits & 0x7fff) << 13 | (is_finite ? 0 : 0xff << 23);
  return BitCast<float>(wide) * 0x1p112;
}

UNDERSTORY_HOST_DEVICE Number LoadNumber(DataType type, const char* values, int64_t index) {
  switch (type) {
    case DataType::kFloat32:
      return FromReal(LoadAt<float>(values, index));
    case DataType::kFloat64:
      return FromReal(LoadAt<double>(values, index));
    case DataType::kBool:
      return FromInteger(values[index] != 0);
    case DataType::kInt8:
      return FromInteger(LoadAt<int8_t>(values, index));
    case DataType::kInt16:
      return FromInteger(LoadAt<int16_t>(values, index));
    case DataType::kInt32:
      return FromInteger(LoadAt<int32_t>(values, index));
    case DataType::kInt64:
      return FromInteger(LoadAt<int64_t>(values, index));
    case DataType::kUint8:
      return FromInteger(LoadAt<uint8_t>(values, index));
    case DataType::kUint16:
      return FromInteger(LoadAt<uint16_t>(values, index));
    case DataType::kUint32:
      return FromInteger(LoadAt<uint32_t>(values, index));
    case DataType::kFloat16:
      return FromReal(FromFloat16(LoadAt<uint16_t>(values, index)));
    case DataType::kBFloat16:
      return FromReal(BitCast<float>(uint32_t{LoadAt<uint16_t>(values, index)} << 16));
    case DataType::kUint64:
      break;
  }
  const auto value = LoadAt<uint64_t>(values, index);
  return {static_cast<double>(value), static_cast<int64_t>(value), value >> 63 == 0};
}

// Returns the index of a sparse row's entry for `position`, or -1 if the row omits it.
UNDERSTORY_HOST_DEVICE int64_t FindEntry(const Cells& cells, int64_t row, uint32_t position) {
  int64_t low = LoadAt<uint32_t>(cells.offsets, row);
  int64_t high = LoadAt<uint32_t>(cells.offsets, row + 1);
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    const auto found = LoadAt<uint32_t>(cells.indices, middle);
    if (found == position) return middle;
    if (found < position) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return -1;
}

// Reads a cell of a view that is not text. A missing cell, however it was marked, is NaN.
UNDERSTORY_HOST_DEVICE Number ReadNumber(const Cells& cells, int64_t row, uint32_t position) {
  int64_t index = row * cells.width + position;
  const char* values = cells.values;
  if (cells.layout == Layout::kLent) {
    const Strided& present = cells.lent->present;
    row += cells.first_lent_row;
    if (present.data != nullptr && *present.At(row, position) == 0) return {};
    values = cells.lent->values.At(row, position);
    index = 0;
  } else if (cells.layout == Layout::kSparse) {
    index = FindEntry(cells, row, position);
    if (index < 0) return cells.absent_is_zero ? FromInteger(0) : Number{};
    if (cells.values == nullptr) return FromInteger(1);
  }
  if (cells.validity != nullptr && (cells.validity[index / 8] >> (index % 8) & 1) == 0) return {};
  const Number number = LoadNumber(cells.type, values, index);
  const bool is_sentinel = cells.has_sentinel && number.real == cells.sentinel.real &&
                           number.integer == cells.sentinel.integer;
  return is_sentinel ? Number{} : number;
}

// Adds a row's base margins to its margins, and subtracts the intercepts that they replace.
UNDERSTORY_HOST_DEVICE void Rebase(const Cells& base_margins, int64_t row, const double* intercepts,
                                   double* margins) {
  for (uint32_t i = 0; i < base_margins.width; ++i) {
    margins[i] += ReadNumber(base_margins, row, i).real - intercepts[i];
  }
}

UNDERSTORY_HOST_DEVICE Bytes ReadText(const Cells& cells, int64_t row) {
  const int64_t index = cells.indices == nullptr ? row : LoadAt<int32_t>(cells.indices, row);
  if (index < 0) return {};
  const auto begin = LoadAt<uint32_t>(cells.offsets, index);
  return {cells.values + begin, LoadAt<uint32_t>(cells.offsets, index + 1) - begin};
}

}  // namespace understory
