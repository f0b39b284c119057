#include "kernels/cuda/packer.h"

namespace understory::cuda {

Cells PackCells(Cells cells, int64_t begin, int64_t end, Packer& packer) {
  if (cells.layout == Layout::kLent) {
    cells.lent = packer.Add(cells.lent, 1);
    return cells;
  }
  if (cells.layout == Layout::kText && cells.indices != nullptr) {
    cells.indices = packer.AddRange(cells.indices, 4 * begin, 4 * end);
    begin = 0;
    end = cells.dictionary_size;
  }
  // From here on, `begin` and `end` count values.
  if (cells.layout == Layout::kDense) {
    begin *= cells.width;
    end *= cells.width;
  } else {
    const char* offsets = cells.offsets;
    cells.offsets = packer.AddRange(offsets, 4 * begin, 4 * (end + 1));
    begin = LoadAt<uint32_t>(offsets, begin);
    end = LoadAt<uint32_t>(offsets, end);
  }
  if (cells.layout == Layout::kSparse) {
    cells.indices = packer.AddRange(cells.indices, 4 * begin, 4 * end);
  }
  const int size = cells.layout == Layout::kText ? 1 : SizeOf(cells.type);
  cells.values = packer.AddRange(cells.values, size * begin, size * end);
  cells.validity = packer.AddRange(cells.validity, begin / 8, (end + 7) / 8);
  return cells;
}

}  // namespace understory::cuda
