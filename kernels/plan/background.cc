#include "kernels/plan/background.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <optional>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "kernels/plan/quadrature.h"

namespace understory {
namespace {

// Against fewer rows than this, a walk is as quick as a table.
constexpr int64_t kFewestTableRows = 3;
// A walk is also quicker if a tree's tables would average more than kLeafCells floats a leaf, plus
// kLeafCellsPerRow for each background row.
constexpr int64_t kLeafCells = 1024;
constexpr int64_t kLeafCellsPerRow = 8;
constexpr int kRowsTogether = 128;
constexpr int64_t kMergingRowBytes = 100;  // For a row's entry in the hash table, as that grows.

// This and FillTables return false if `go_on` told them to stop.
bool MergeEqualRows(const Plan& plan, const BinnedRows& rows, Background& background,
                    absl::FunctionRef<bool()> go_on) {
  const size_t slots = plan.binning.slots.size();
  const double total = std::accumulate(rows.weights.begin(), rows.weights.end(), 0.0);
  absl::flat_hash_map<std::string_view, size_t> seen;
  std::vector<size_t> kept;
  for (size_t row = 0; row < rows.weights.size(); ++row) {
    if (row % kRowsTogether == 0 && !go_on()) return false;
    if (rows.weights[row] == 0) continue;
    const std::string_view key(reinterpret_cast<const char*>(rows.bins.data()) + row * slots,
                               slots);
    const auto [entry, is_new] = seen.emplace(key, kept.size());
    if (is_new) {
      kept.push_back(row);
      background.weights.push_back(0);
    }
    background.weights[entry->second] += rows.weights[row] / total;
  }
  background.bins.reserve(slots * kept.size() + kBinsPadding);
  background.margins.reserve(plan.outputs() * kept.size());
  for (size_t slot = 0; slot < slots; ++slot) {
    if (!go_on()) return false;
    for (const size_t row : kept) background.bins.push_back(rows.bins[row * slots + slot]);
  }
  background.bins.resize(background.bins.size() + kBinsPadding);
  for (int64_t output = 0; output < plan.outputs(); ++output) {
    for (const size_t row : kept) {
      background.margins.push_back(rows.margins[row * plan.outputs() + output]);
    }
  }
  return true;
}

void FillBeta(int depth, Background& background) {
  const int pitch = depth + 4;
  background.beta_pitch = pitch;
  background.beta.resize(static_cast<size_t>(pitch) * pitch);
  for (int p = 0; p + 2 < pitch; ++p) {
    double beta = 1.0 / (p + 1);
    for (int q = 0; q + 2 < pitch; ++q) {
      background.beta[(p + 2) * pitch + q + 2] = beta;
      beta *= (q + 1.0) / (p + q + 2);
    }
  }
}

// Assigns each of the tree's leaves a table, from offset `next` on. Returns the offset after the
// last table, or nullopt if a path is too long for tables.
std::optional<int64_t> LayOut(std::span<const Split> splits, int64_t next, TableSplit* own) {
  TableSplit path[kMostTableDepth + 1];  // By level.
  for (const Split& split : splits) {
    if (split.depth() >= kMostTableDepth) return std::nullopt;
    own->players = path[split.depth()].players;
    own->position = split.above_level == 0 ? own->players++ : path[split.above_level].position;
    if (own->players > kMostTablePlayers) return std::nullopt;
    for (const bool outcome : {false, true}) {
      if ((outcome ? split.if_true : split.if_false) >= 0) continue;
      own->table[outcome] = next;
      next += int64_t{own->players} << own->players;
    }
    path[split.depth() + 1] = *own++;
  }
  return next;
}

// Makes a leaf's table from the background's weight on each pattern of misses.
//
// A background row counts only if the explained row passes for every player that it misses. With
// each player known with probability t, the leaf is then reached with the chance
// t^(the background's misses) (1 - t)^(the row's misses). So a sum over subsets gives the
// background's factor for every row at once, and quadrature integrates the slopes.
template <int kPoints>
void FillTable(int players, double* weights, float* table) {
  using PerPoint = std::array<double, kPoints>;
  struct Powers {
    PerPoint known;    // t^n
    PerPoint unknown;  // The point's weight, times (1 - t)^n.
  };
  static const auto powers = [] {
    std::array<Powers, kMostTablePlayers + 2> all;  // From n = -1.
    const std::vector<QuadraturePoint> rule = GaussLegendre(kPoints);
    for (int n = -1; n <= kMostTablePlayers; ++n) {
      for (int q = 0; q < kPoints; ++q) {
        all[n + 1].known[q] = std::pow(rule[q].t, n);
        all[n + 1].unknown[q] = rule[q].weight * std::pow(1 - rule[q].t, n);
      }
    }
    return all;
  }();
  thread_local std::vector<PerPoint> sums;
  const uint32_t patterns = 1u << players;
  sums.resize(patterns);
  for (uint32_t misses = 0; misses < patterns; ++misses) {
    const PerPoint& known = powers[std::popcount(misses) + 1].known;
    for (int q = 0; q < kPoints; ++q) sums[misses][q] = weights[misses] * known[q];
  }
  for (uint32_t bit = 1; bit < patterns; bit *= 2) {
    for (uint32_t set = bit; set < patterns; set = (set + 1) | bit) {
      for (int q = 0; q < kPoints; ++q) sums[set][q] += sums[set ^ bit][q];
    }
  }
  for (uint32_t misses = 0; misses < patterns; ++misses, table += players) {
    const uint32_t passes = (patterns - 1) ^ misses;
    const int count = std::popcount(misses);
    double lost = 0;
    PerPoint factor;
    for (int q = 0; q < kPoints; ++q) {
      lost -= powers[count].unknown[q] * sums[passes][q];
      factor[q] = powers[count + 1].unknown[q] * powers[0].known[q];
    }
    std::fill_n(table, players, static_cast<float>(lost));
    for (uint32_t left = passes; left != 0; left &= left - 1) {
      const PerPoint& without = sums[passes ^ (left & -left)];
      double gained = 0;
      for (int q = 0; q < kPoints; ++q) gained += factor[q] * (sums[passes][q] - without[q]);
      table[std::countr_zero(left)] = static_cast<float>(gained);
    }
  }
}

bool FillTables(const Plan& plan, const FlatTree& tree, Background& background,
                absl::FunctionRef<bool()> go_on) {
  const Split* splits = &plan.splits[tree.first_split];
  const TableSplit* own = &background.table_splits[tree.first_split];
  std::vector<std::vector<double>> weights(tree.leaves());  // [leaf][misses]
  for (int64_t first = 0; first < background.rows(); first += kRowsTogether) {
    if (!go_on()) return false;
    const int count = std::min<int64_t>(kRowsTogether, background.rows() - first);
    const auto add = [&](const LeafVisit& at) {
      std::vector<double>& leaf = weights[at.leaf];
      leaf.resize(size_t{1} << at.players);
      for (int row = 0; row < count; ++row) leaf[at.misses[row]] += background.weights[first + row];
      if (first + count < background.rows()) return;
      const auto fill = at.players <= 4   ? FillTable<2>
                        : at.players <= 8 ? FillTable<4>
                                          : FillTable<6>;
      fill(at.players, leaf.data(), &background.tables[at.table]);
    };
    ForEachLeaf<kRowsTogether>(splits, own, tree.splits, &background.bins[first], background.rows(),
                               count, add);
  }
  return true;
}

}  // namespace

Background Background::Prepare(const Plan& plan, const BinnedRows& rows, int64_t table_bytes,
                               Checkpoint checkpoint) {
  Background background{.has_tables = std::vector<uint8_t>(plan.trees.size())};
  int64_t bytes =
      rows.Bytes() + kMergingRowBytes * std::ssize(rows.weights) + BytesOf(plan.splits) / 2;
  const auto go_on = [&] { return checkpoint(bytes); };
  if (!MergeEqualRows(plan, rows, background, go_on)) return {};
  for (int64_t output = 0; output < plan.outputs(); ++output) {
    background.mean_margins.push_back(background.Baseline(Unit::kMargin, {}, output, 0));
  }
  const size_t offsets = plan.program.offsets().size();
  const double weight = std::accumulate(rows.weights.begin(), rows.weights.end(), 0.0);
  background.mean_offsets.resize(offsets);
  for (size_t i = 0; i < rows.offsets.size(); ++i) {
    background.mean_offsets[i % offsets] += rows.offsets[i] * (rows.weights[i / offsets] / weight);
  }
  FillBeta(plan.depth, background);
  const int64_t most_cells =
      std::min<int64_t>((table_bytes - BytesOf(plan.splits) / 2) / 4, UINT32_MAX);
  if (background.rows() >= kFewestTableRows && most_cells > 0) {
    background.table_splits.resize(plan.splits.size());
    int64_t cells = 0;
    for (size_t i = 0; i < plan.trees.size(); ++i) {
      const FlatTree& tree = plan.trees[i];
      const std::optional<int64_t> end = LayOut({&plan.splits[tree.first_split], tree.splits},
                                                cells, &background.table_splits[tree.first_split]);
      const int64_t worthwhile =
          tree.leaves() * (kLeafCells + kLeafCellsPerRow * background.rows());
      background.has_tables[i] = end && *end <= std::min(most_cells, cells + worthwhile);
      if (background.has_tables[i]) cells = end.value_or(cells);
    }
    bytes = background.Bytes() + 4 * cells;
    if (!go_on()) return {};
    background.tables.resize(cells == 0 ? 0 : cells + kTablePadding);
  }
  for (size_t i = 0; i < plan.trees.size(); ++i) {
    if (background.has_tables[i] && !FillTables(plan, plan.trees[i], background, go_on)) return {};
  }
  background.walked_trees = std::ranges::count(background.has_tables, 0);
  return background;
}

int64_t Background::Bytes() const {
  return BytesOf(bins, weights, margins, beta, has_tables, table_splits, tables);
}

double Background::Baseline(Unit unit, Link link, int64_t output, double target) const {
  double mean = 0;
  for (int64_t row = 0; row < rows(); ++row) {
    mean += weights[row] * InUnit(unit, link, margins[output * rows() + row], target);
  }
  return mean;
}

}  // namespace understory
