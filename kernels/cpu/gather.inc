// The finish stage for explanations: adds the slices' float32 partials in float64, as CellSums
// says, and writes the sums to each row's results.
namespace gather {

// Neighbouring cells are written to a row together, while its cache line is loaded.
constexpr size_t kCellsTogether = 16;

// Gives one cell's sums for a block: its total so far, and the tile's partials before `end`.
HWY_INLINE void Sum(const CellSums& all, size_t index, const Tile& tile, uint32_t end,
                    int first_row, int rows, double* HWY_RESTRICT sums) {
  std::span terms(&all.terms[all.cell_sums[index].first_term], all.cell_sums[index].terms);
  if (tile.first_partial == 0) {
    for (int row = 0; row < rows; ++row) sums[row] = 0;
  } else {
    std::copy_n(&tile.totals[index * tile.pitch + first_row], rows, sums);
    terms = {std::ranges::lower_bound(terms, tile.first_partial, {}, &CellTerm::partial),
             terms.end()};
  }
  for (const CellTerm term : terms) {
    if (term.partial >= end) break;
    const float* partials =
        &tile.partials[(term.partial - tile.first_partial) * tile.pitch + first_row];
    for (int row = 0; row < rows; ++row) sums[row] += term.weight * partials[row];
  }
}

void FoldPartials(const CellSums& all, uint32_t end, Tile& tile) {
  for (size_t i = 0; i < all.cell_sums.size(); ++i) {
    for (int first = 0; first < tile.rows; first += kBlockRows) {
      HWY_ALIGN double sums[kBlockRows];
      Sum(all, i, tile, end, first, kBlockRows, sums);
      std::ranges::copy(sums, &tile.totals[i * tile.pitch + first]);
    }
  }
  tile.first_partial = end;
}

// With kAlone there is one row, and the compiler drops the loops over rows.
template <bool kAlone>
void Gather(const CellSums& all, const Tile& tile, int first_row, float* const* cells) {
  const int rows = kAlone ? 1 : std::min(tile.rows - first_row, kBlockRows);
  HWY_ALIGN float block[kCellsTogether][kBlockRows];
  for (size_t first = 0; first < all.cell_sums.size(); first += kCellsTogether) {
    const std::span chunk(&all.cell_sums[first],
                          std::min(kCellsTogether, all.cell_sums.size() - first));
    for (size_t i = 0; i < chunk.size(); ++i) {
      HWY_ALIGN double sums[kBlockRows];
      Sum(all, first + i, tile, UINT32_MAX, first_row, rows, sums);
      for (int row = 0; row < rows; ++row) block[i][row] = static_cast<float>(sums[row]);
    }
    for (int row = 0; row < rows; ++row) {
      float* out = cells[row];
      for (size_t i = 0; i < chunk.size(); ++i) out[chunk[i].cell] = block[i][row];
    }
  }
}

void SumCells(const CellSums& all, const Tile& tile, float* const* cells) {
  for (int first = 0; first < tile.rows; first += kBlockRows) {
    (tile.rows == 1 ? Gather<true> : Gather<false>)(all, tile, first, cells + first);
  }
}

}  // namespace gather
