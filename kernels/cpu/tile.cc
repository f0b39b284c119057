#include "kernels/cpu/tile.h"

namespace understory::cpu {
namespace {

// Calls `visit` with each of a tile's large arrays, and the elements that the work needs in it.
template <typename Visit>
void ForEachArray(const TileSize& size, const Visit& visit) {
  visit(&Tile::registers, size.registers);
  visit(&Tile::bins, size.bins);
  visit(&Tile::sets, size.sets);
  visit(&Tile::margins, size.margins);
  visit(&Tile::targets, size.targets);
  visit(&Tile::partials, size.partials);
  visit(&Tile::totals, size.totals);
  visit(&Tile::walked, size.walked);
  visit(&Tile::stack, size.stack);
}

}  // namespace

TileSize TileSize::For(const Plan& plan, const Sweeps& sweeps, const Explainer& explainer,
                       Task task, int64_t most_rows) {
  const bool explains = task == Task::kExplain;
  const bool intervenes = explains && explainer.background != nullptr;
  const bool has_pairs = explains && explainer.pairs != nullptr;
  const bool walks = intervenes && (explainer.walks() || has_pairs);
  const bool one_block = most_rows <= kBlockRows || task == Task::kTransform ||
                         !plan.linear_leaves.empty() || intervenes || has_pairs;
  const size_t partials = explains ? explainer.PartialsFor(plan) : 0;
  const size_t cells = explains ? explainer.layout->sums.cell_sums.size() : 0;
  // A window of this many partials holds any one slice, and is large enough that folding it into
  // the cells' totals costs little.
  const size_t window = 256 + cells + plan.program.players().size();
  const bool folds = !intervenes && !has_pairs && window + 2 * cells < partials;
  constexpr size_t kWalkLevel =
      sizeof(BackgroundWalk<kWalkedRows, kWalkedOthers>::Level) / sizeof(float);
  for (size_t rows = one_block ? kBlockRows : explains ? kExplainedRows : kTileRows;; rows /= 2) {
    const size_t level = walks ? kWalkLevel : 2 * kExplainedPoints * (rows + kCellPadding);
    const TileSize size{
        .rows = static_cast<int>(rows),
        .registers = std::max<size_t>(plan.StepsFor(task).steps.size(), 1) * kBlockRows,
        .bins = std::max<size_t>(plan.binning.slots.size(), 1) * rows,
        .sets = size_t{sweeps.most_sets + sweeps.most_tests} * kBlockRows,
        .margins = plan.outputs() * rows,
        .targets = intervenes ? plan.outputs() * rows : 0,
        // Rows that are explained one by one need them all.
        .partials = folds ? std::max(window * rows, partials * kFewestVectorRows) : partials * rows,
        .totals = folds ? cells * rows : 0,
        .walked = walks ? std::max<size_t>(plan.partials() * rows, partials) : 0,
        .stack = explains ? (plan.depth + 1) * level : 0};
    if (rows == kBlockRows || size.Bytes() <= kKeptWorkingBytes) return size;
  }
}

int64_t TileSize::Bytes() const {
  int64_t bytes = 0;
  ForEachArray(*this, [&]<typename T>(AlignedVector<T> Tile::* /*array*/, size_t count) {
    bytes += count * sizeof(T);
  });
  return bytes;
}

void Tile::Reserve(const TileSize& size) {
  most_bytes = std::max(most_bytes, size.Bytes());
  int64_t grown = 0;
  ForEachArray(size, [&]<typename T>(AlignedVector<T> Tile::* array, size_t count) {
    grown += std::max(count, (this->*array).size()) * sizeof(T);
  });
  if (grown > most_bytes) *this = {.most_bytes = most_bytes};
  ForEachArray(size, [&](auto array, size_t count) { Grow(this->*array, count); });
  most_partials = size.partials / size.rows;
}

}  // namespace understory::cpu
