#include "server/telemetry/drift_monitor.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "models/base/random.h"
#include "models/base/text.h"

namespace understory {
namespace {

constexpr double kShareOfCore = 0.01;
constexpr double kMostSpareNanoseconds = 2e6;  // The longest that one batch is held up.
constexpr double kCellNanoseconds = 25;
constexpr double kContributionNanoseconds = 2;
constexpr int64_t kMostOutputs = 10;
constexpr int64_t kLeastRowsNeverSkipped = 64;  // So large a batch has at least one row sampled.

// How often each feature is split on, and how widely each output's leaves spread.
struct ForestStatistics {
  explicit ForestStatistics(const Forest& forest)
      : splits(forest.features()), variances(forest.outputs()), deviations(forest.outputs()) {
    for (const Tree& tree : forest.trees()) Add(forest, tree);
  }

  void Add(const Forest& forest, const Tree& tree) {
    const int outputs = std::clamp<int>(kMostOutputs - tree.first_output, 0, tree.outputs);
    // Of each output's leaf values, weighted by the share of the training rows in each leaf.
    std::vector<double> means(outputs);
    std::vector<double> mean_squares(outputs);
    std::vector<std::pair<int32_t, double>> to_visit = {{0, 1}};  // Nodes, with their shares.
    while (!to_visit.empty()) {
      const auto [index, share] = to_visit.back();
      to_visit.pop_back();
      const Node& node = tree.nodes[index];
      if (!node.is_leaf()) {
        ++splits[node.feature];
        to_visit.emplace_back(node.left, share * tree.LeftShare(node));
        to_visit.emplace_back(node.right, share * tree.RightShare(node));
        continue;
      }
      for (int i = 0; i < outputs; ++i) {
        const int output = tree.first_output + i;
        const double value = forest.Weight(tree, output) * tree.value(node, output);
        means[i] += share * value;
        mean_squares[i] += share * value * value;
      }
    }
    for (int i = 0; i < outputs; ++i) {
      const double variance = std::max(0.0, mean_squares[i] - std::pow(means[i], 2));
      variances[tree.first_output + i] += variance;
      deviations[tree.first_output + i] += std::sqrt(variance);
    }
  }

  // Estimates a margin's standard deviation, as the geometric mean of what it would be if the trees
  // were independent and if they all moved together.
  double Spread(int output) const {
    return std::sqrt(std::sqrt(variances[output]) * deviations[output]);
  }

  std::vector<int64_t> splits;     // By feature.
  std::vector<double> variances;   // By output, summed over the trees.
  std::vector<double> deviations;  // Likewise, of the trees' standard deviations.
};

// Returns the indices of the `most` largest scores, in rising order.
std::vector<uint32_t> IndicesOfLargest(const std::vector<int64_t>& scores, int64_t most) {
  std::vector<uint32_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](uint32_t i) { return scores[i]; });
  order.resize(std::min(most, std::ssize(order)));
  std::ranges::sort(order);
  return order;
}

// Rounds sorted edges to a power of ten that is at most a tenth of the gap between the middle two.
void RoundEdges(std::vector<double>& edges) {
  if (edges.size() < 3) return;
  const double gap = edges[edges.size() / 2 + 1] - edges[edges.size() / 2];
  if (gap <= 1e-100 || gap >= 1e100) return;
  const double exponent = std::floor(std::log10(gap)) - 1;
  for (double& edge : edges) {
    const double units = std::round(edge / std::pow(10, exponent));
    // A negative power of ten is inexact, so dividing by the positive one gives a shorter label.
    edge = exponent < 0 ? units / std::pow(10, -exponent) : units * std::pow(10, exponent);
  }
}

// The edges of the histogram of an output's predictions. They depend on the bundle alone, so every
// replica has the same.
std::vector<double> EdgesFor(const CompiledModel& model, const ForestStatistics& statistics,
                             int output) {
  if (model.gives_probabilities) {
    return {0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99};
  }
  const Plan& plan = model.plan();
  std::vector<double> edges;
  // They cover four standard deviations on each side of the baseline.
  for (int step = -10; step <= 10; ++step) {
    std::vector<double> margins = plan.baseline;
    // An ensemble's members have their outputs side by side.
    for (size_t i = output; i < margins.size(); i += model.outputs()) {
      margins[i] += 0.4 * step * statistics.Spread(i);
    }
    const double prediction = model.PredictionsFor(margins)[output];
    if (std::isfinite(prediction)) edges.push_back(prediction);
  }
  std::ranges::sort(edges);
  RoundEdges(edges);
  edges.erase(std::ranges::unique(edges).begin(), edges.end());
  return edges;
}

}  // namespace

DriftMonitor::DriftMonitor(const CompiledModel& model, const Forest& forest,
                           const v1::Preprocessing& state, int64_t most)
    : plan_(model.plan()), outputs_(model.outputs()), usual_unit_(UsualUnit(model)) {
  const Program& program = plan_.program;
  const ForestStatistics statistics(forest);
  std::vector<int64_t> by_contributor(program.contributors().size());
  std::vector<int64_t> by_column(program.schema().size());
  for (size_t feature = 0; feature < statistics.splits.size(); ++feature) {
    for (const uint32_t contributor : program.players()[program.features()[feature].player]) {
      by_contributor[contributor] += statistics.splits[feature];
      for (const uint32_t column : program.contributors()[contributor].columns) {
        by_column[column] += statistics.splits[feature];
      }
    }
  }

  const MutexLock lock(mutex_);
  WatchColumns(by_column, state, most);
  contributors_ = IndicesOfLargest(by_contributor, most);
  for (const uint32_t contributor : contributors_) {
    totals_.contributions.push_back({Printable(program.contributors()[contributor].name)});
  }
  const std::vector<std::string>& classes = model.facts.classes;
  for (int i = 0; i < std::min(outputs_, kMostOutputs); ++i) {
    // A binary classifier's one output is about its second class.
    const size_t class_index = outputs_ == 1 ? 1 : i;
    totals_.outputs.push_back(
        {.name = class_index < classes.size() ? Printable(classes[class_index]) : absl::StrCat(i),
         .predictions = {EdgesFor(model, statistics, i)}});
  }
}

void DriftMonitor::WatchColumns(const std::vector<int64_t>& splits, const v1::Preprocessing& state,
                                int64_t most) {
  const std::vector<uint32_t> watched = IndicesOfLargest(splits, most);
  for (const Step& step : plan_.transforming.steps) {
    if (!step.reads_column() || !std::ranges::binary_search(watched, step.input)) continue;
    const Column& column = plan_.program.schema().columns()[step.input];
    DriftTotals::Column& totals = totals_.columns.emplace_back(Printable(column.name));
    Reader& reader = readers_.emplace_back(step);
    if (state.columns().empty()) continue;
    reader.bins = ColumnBins(column, state.columns()[step.input].distribution(), totals.bins);
  }
}

void DriftMonitor::Observe(const ScoredRows& scored) {
  // Contributions are added only where they are the plain ones: in the usual unit, and by column.
  const ExplainSettings* settings = scored.query.explain.get();
  const bool explained = settings != nullptr && settings->layout == plan_.layout &&
                         settings->options.unit() == usual_unit_;
  const int64_t rows = scored.count();
  const MutexLock lock(mutex_);
  const int64_t count = TakeSampleSize(rows, explained);
  if (count == 0) {
    skipped_rows_ += rows;
    return;
  }
  // The batch is cut into `count` equal runs, and one row is drawn from each. That row stands for
  // its run, and for an equal part of the rows that were skipped earlier.
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = i * rows / count;
    const int64_t run = (i + 1) * rows / count - first;
    const int64_t row = first + RandomAt(0, draws_++) % run;
    const int64_t skipped = skipped_rows_ / (count - i);
    skipped_rows_ -= skipped;
    const int64_t weight = run + skipped;
    ObserveCells(scored.query.rows, scored.first + row, weight);
    if (!scored.Rejected(row)) ObserveAnswers(scored.results, row, weight, explained);
  }
}

int64_t DriftMonitor::TakeSampleSize(int64_t rows, bool explained) {
  const Clock::time_point now = Clock::now();
  const std::chrono::duration<double, std::nano> passed = now - std::exchange(last_batch_, now);
  spare_nanoseconds_ =
      std::min(kMostSpareNanoseconds, spare_nanoseconds_ + kShareOfCore * passed.count());
  double row_cost = kCellNanoseconds * (readers_.size() + totals_.outputs.size());
  if (explained) row_cost += kContributionNanoseconds * contributors_.size() * outputs_;
  row_cost = std::min(row_cost, kMostSpareNanoseconds);
  const int64_t least = rows >= kLeastRowsNeverSkipped ? 1 : 0;
  const int64_t count =
      std::clamp(static_cast<int64_t>(spare_nanoseconds_ / row_cost), least, rows);
  spare_nanoseconds_ = std::max(0.0, spare_nanoseconds_ - count * row_cost);
  return count;
}

void DriftMonitor::ObserveCells(const Rows& rows, int64_t row, double weight) {
  totals_.rows += weight;
  for (size_t i = 0; i < readers_.size(); ++i) {
    const auto& [step, bins] = readers_[i];
    const Place place = rows.place(step.input);
    const CellValue cell =
        ReadCell(step, plan_.program.lookups(), rows.sources[place.source], row, place.position);
    DriftTotals::Column& totals = totals_.columns[i];
    if (cell.problem == Problem::kMissing) totals.missing += weight;
    if (cell.problem == Problem::kUnseen) totals.unseen += weight;
    if (!totals.bins.empty()) totals.bins[bins.BinOf(cell)].rows += weight;
  }
}

void DriftMonitor::ObserveAnswers(const Results& results, int64_t row, double weight,
                                  bool explained) {
  for (size_t i = 0; i < totals_.outputs.size(); ++i) {
    const double prediction = results.predictions.span()[row * outputs_ + i];
    if (std::isfinite(prediction)) totals_.outputs[i].predictions.Add(prediction, weight);
  }
  if (!explained) return;
  totals_.explained_rows += weight;
  const int64_t width = plan_.layout->width;
  const float* contributions = results.contributions.span().data() + row * outputs_ * width;
  for (size_t i = 0; i < contributors_.size(); ++i) {
    double sum = 0;
    for (int64_t j = 0; j < outputs_; ++j) {
      sum += std::abs(contributions[j * width + contributors_[i]]);
    }
    if (std::isfinite(sum)) totals_.contributions[i].sum += weight * sum / outputs_;
  }
}

DriftTotals DriftMonitor::Totals() const {
  const MutexLock lock(mutex_);
  return totals_;
}

}  // namespace understory
