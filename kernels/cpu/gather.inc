// Adds the slices' float32 partials in float64, and writes the sums out row by row.
namespace gather {

// Neighbouring cells are written to a row together, while its cache line is loaded.
constexpr size_t kCellsTogether = 16;

// With kAlone there is one row, and the compiler drops the loops over rows.
template <bool kAlone>
void Gather(const CellSums& all, const Tile& tile, float* const* cells) {
  const int rows = kAlone ? 1 : tile.rows;
  HWY_ALIGN float block[kCellsTogether][kTileRows];
  for (size_t first = 0; first < all.cell_sums.size(); first += kCellsTogether) {
    const std::span chunk(&all.cell_sums[first],
                          std::min(kCellsTogether, all.cell_sums.size() - first));
    for (size_t i = 0; i < chunk.size(); ++i) {
      HWY_ALIGN double sums[kTileRows];
      for (int row = 0; row < rows; ++row) sums[row] = 0;
      for (const CellTerm term : std::span(&all.terms[chunk[i].first_term], chunk[i].terms)) {
        const float* partials = &tile.partials[size_t{term.partial} * tile.partial_pitch];
        for (int row = 0; row < rows; ++row) sums[row] += term.weight * partials[row];
      }
      for (int row = 0; row < rows; ++row) block[i][row] = static_cast<float>(sums[row]);
    }
    for (int row = 0; row < rows; ++row) {
      float* out = cells[row];
      for (size_t i = 0; i < chunk.size(); ++i) out[chunk[i].cell] = block[i][row];
    }
  }
}

void SumCells(const CellSums& all, const Tile& tile, float* const* cells) {
  (tile.rows == 1 ? Gather<true> : Gather<false>)(all, tile, cells);
}

}  // namespace gather
