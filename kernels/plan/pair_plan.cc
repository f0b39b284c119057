#include "kernels/plan/pair_plan.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "kernels/plan/plan.h"
#include "kernels/plan/quadrature.h"

namespace understory {
namespace {

using PlayerPair = std::pair<uint32_t, uint32_t>;  // As accumulators of a slice, the lower first.

// Lists, for each split of a slice, the other players above it.
class StepCompiler {
 public:
  StepCompiler(const Plan& plan, PairPlan& pairs) : plan_(plan), pairs_(pairs) {}

  // Slices must come in the plan's order. Returns the players of each of the pair accumulators.
  std::vector<PlayerPair> AddSlice(const Slice& slice) {
    numbers_.clear();
    for (const FlatTree& tree : std::span(&plan_.trees[slice.first_tree], slice.trees)) {
      SetRule(tree);
      splits_ = &plan_.splits[tree.first_split];
      pairs_.first_step.resize(tree.first_split, pairs_.steps.size());
      AddSplit(0);
    }
    std::vector<PlayerPair> players(numbers_.size());
    for (const auto& [pair, number] : numbers_) players[number] = pair;
    return players;
  }

 private:
  // The nearest edge above of one player on the path.
  struct Edge {
    uint32_t accumulator = 0;
    double share = 1;  // The product over all of that player's edges.
    PairStep step;
  };

  void SetRule(const FlatTree& tree) {
    const auto [entry, is_new] = rules_.try_emplace(tree.points);
    rule_ = &entry->second;
    if (!is_new) return;
    entry->second = GaussLegendre(tree.points);
    for (size_t q = 0; q < tree.points; ++q) {
      const double t = entry->second[q].t;
      PairFactors& factors = pairs_.factors[tree.first_weights + q / kPassPoints];
      factors.index.at[q % kPassPoints] = static_cast<float>(pairs_.taylor ? 1 - t : 0.5);
      factors.loss.at[q % kPassPoints] = static_cast<float>(-1 / (1 - t));
    }
  }

  uint32_t AddGain(double share) {
    const uint32_t first = pairs_.gains.size();
    for (size_t q = 0; q < rule_->size(); ++q) {
      if (q % kPassPoints == 0) pairs_.gains.emplace_back();
      const double t = (*rule_)[q].t;
      pairs_.gains.back().at[q % kPassPoints] =
          static_cast<float>((1 - share) / (t + share * (1 - t)));
    }
    return first;
  }

  void AddSplit(int32_t index) {
    const Split& split = splits_[index];
    pairs_.first_step.push_back(pairs_.steps.size());
    for (const Edge& edge : path_) {
      if (edge.accumulator == split.accumulator) continue;
      pairs_.steps.emplace_back(edge.step).accumulator =
          numbers_.emplace(std::minmax(edge.accumulator, split.accumulator), numbers_.size())
              .first->second;
    }
    const size_t at =
        std::ranges::find(path_, split.accumulator, &Edge::accumulator) - path_.begin();
    const bool is_new = at == path_.size();
    if (is_new) path_.push_back({split.accumulator});
    const Edge above = path_[at];
    for (const int32_t child : {split.if_false, split.if_true}) {
      if (child < 0) continue;
      const bool is_light = child == split.light();
      const double share = above.share * (is_light ? split.share : 1 - double{split.share});
      path_[at] = {split.accumulator,
                   share,
                   {.gain = AddGain(share),
                    .level = static_cast<uint8_t>(split.depth() + 1),
                    .way = is_light ? kGoesLight : kGoesHeavy}};
      AddSplit(child);
    }
    path_[at] = above;
    if (is_new) path_.pop_back();
  }

  const Plan& plan_;
  PairPlan& pairs_;
  std::map<uint32_t, std::vector<QuadraturePoint>> rules_;
  const std::vector<QuadraturePoint>* rule_ = nullptr;
  const Split* splits_ = nullptr;
  std::vector<Edge> path_;
  absl::flat_hash_map<PlayerPair, uint32_t> numbers_;
};

using CellTerms = std::vector<std::pair<PairPlan::Cell, CellTerm>>;

// An interaction within one contributor belongs on the diagonal, which FillMatrix derives.
void AddTerms(std::span<const uint32_t> firsts, std::span<const uint32_t> seconds, uint32_t output,
              uint32_t partial, CellTerms& terms) {
  const CellTerm term{partial, 1.0f / (firsts.size() * seconds.size())};
  for (const uint32_t a : firsts) {
    for (const uint32_t b : seconds) {
      if (a != b) terms.push_back({{output, std::min(a, b), std::max(a, b)}, term});
    }
  }
}

void NumberCells(CellTerms terms, PairPlan& pairs) {
  std::ranges::sort(terms, {}, &CellTerms::value_type::first);
  std::vector<std::pair<uint32_t, CellTerm>> numbered;
  for (const auto& [cell, term] : terms) {
    if (pairs.cells.empty() || pairs.cells.back() != cell) pairs.cells.push_back(cell);
    numbered.emplace_back(pairs.cells.size() - 1, term);
  }
  pairs.sums = CellSums::Of(std::move(numbered));
}

auto CellsOf(const PairPlan& pairs, uint32_t output) {
  const auto range = std::ranges::equal_range(pairs.cells, output, {}, &PairPlan::Cell::output);
  return std::views::iota(static_cast<uint32_t>(range.begin() - pairs.cells.begin()),
                          static_cast<uint32_t>(range.end() - pairs.cells.begin()));
}

}  // namespace

PairPlan PairPlan::Compile(const Plan& plan, const ContributionLayout& layout,
                           std::span<const uint32_t> outputs, bool taylor, Checkpoint checkpoint) {
  PairPlan pairs{.taylor = taylor, .factors = std::vector<PairFactors>(plan.weights.size())};
  StepCompiler compiler(plan, pairs);
  std::vector<PlayerPair> players;
  CellTerms terms;
  for (const Slice& slice : plan.slices) {
    if (!std::ranges::binary_search(outputs, slice.output)) continue;
    // Trees with vector leaves have one slice for each output, and those slices share their steps.
    if (pairs.slices.empty() || pairs.slices.back().first_tree != slice.first_tree) {
      players = compiler.AddSlice(slice);
    }
    Slice& own = pairs.slices.emplace_back(slice);
    own.first_partial = plan.partials() + pairs.partials;
    own.accumulators = players.size();
    pairs.partials += own.accumulators;
    std::vector<std::vector<uint32_t>> places(slice.accumulators);
    for (uint32_t i = 0; i < slice.accumulators; ++i) {
      places[i] = layout.PlacesOf(plan, plan.partial_players[slice.first_partial + i]);
    }
    int64_t all_terms = std::ssize(terms);
    for (const auto& [first, second] : players) {
      all_terms += places[first].size() * places[second].size();
    }
    // The arrays double as they grow, and the terms are copied twice as their cells are numbered.
    if (!checkpoint(2 * pairs.Bytes() + 3 * all_terms * sizeof(CellTerms::value_type))) return {};
    for (uint32_t i = 0; i < own.accumulators; ++i) {
      AddTerms(places[players[i].first], places[players[i].second], slice.output,
               own.first_partial + i, terms);
    }
  }
  pairs.first_step.push_back(pairs.steps.size());
  NumberCells(std::move(terms), pairs);
  return pairs;
}

int64_t PairPlan::Bytes() const {
  return BytesOf(slices, first_step, steps, gains, factors, cells, sums.cell_sums, sums.terms);
}

void PairPlan::FillMatrix(uint32_t output, std::span<const float> values,
                          std::span<const float> contributions, float* matrix) const {
  const size_t width = contributions.size();
  std::vector<double> diagonal(contributions.begin(), contributions.end());
  for (const uint32_t i : CellsOf(*this, output)) {
    const Cell cell = cells[i];
    matrix[cell.first * width + cell.second] = matrix[cell.second * width + cell.first] = values[i];
    diagonal[cell.first] -= values[i];
    diagonal[cell.second] -= values[i];
  }
  for (size_t i = 0; i < width; ++i) matrix[i * width + i] = static_cast<float>(diagonal[i]);
}

template <typename T>
std::vector<uint32_t> PairPlan::Strongest(uint32_t output, std::span<const T> values,
                                          size_t count) const {
  std::vector<uint32_t> order;
  for (const uint32_t i : CellsOf(*this, output)) {
    if (std::abs(values[i]) > 0) order.push_back(i);
  }
  count = std::min(count, order.size());
  std::ranges::partial_sort(order, order.begin() + count, {},
                            [&](uint32_t i) { return std::pair(-std::abs(values[i]), i); });
  order.resize(count);
  return order;
}

template std::vector<uint32_t> PairPlan::Strongest(uint32_t, std::span<const float>, size_t) const;
template std::vector<uint32_t> PairPlan::Strongest(uint32_t, std::span<const double>, size_t) const;

}  // namespace understory
