#include "kernels/fit/statistics.h"

#include <algorithm>
#include <cmath>

#include "models/base/status.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

constexpr int64_t kQuantileSteps = 20;

// The value that has `rank` rows below it.
double AtRank(const Tally& tally, int64_t rank) {
  size_t i = 0;
  for (; rank >= tally.counts[i]; ++i) rank -= tally.counts[i];
  return tally.numbers[i].real;
}

absl::StatusOr<Sums> SumAround(double center, std::span<const ValueCount> values,
                               Counter& counter) {
  ASSIGN_OR_RETURN(const std::vector<Sums> blocks, counter.SumBlocks(values, center));
  Sums total;
  for (const Sums& block : blocks) {
    for (const auto part : {&Sums::first, &Sums::second}) {
      (total.*part).Add((block.*part).sum);
      (total.*part).Add((block.*part).lost);
    }
  }
  return total;
}

void DescribeRows(const Tally& tally, v1::Distribution& distribution) {
  distribution.set_rows(tally.rows());
  distribution.set_missing_share(1.0 * tally.missing / distribution.rows());
}

// How many rows hold each of the declared categories.
absl::StatusOr<std::vector<int64_t>> CountIn(const v1::Vocabulary& order, const Tally& tally) {
  ASSIGN_OR_RETURN(const Vocabulary vocabulary, At(FromMessage(order), "its order"));
  if (vocabulary.size() == 0) return Invalid("its order is empty");
  const bool are_texts = vocabulary.type() == Vocabulary::Type::kText;
  if (are_texts && !tally.numbers.empty()) {
    return Invalid("it holds numbers, but its order is of text");
  }
  std::vector<int64_t> counts(vocabulary.size() + 1);
  for (size_t code = 0; code < vocabulary.texts().size(); ++code) {
    const auto found = std::ranges::equal_range(tally.texts, vocabulary.texts()[code]);
    if (!found.empty()) counts[code] = tally.counts[found.begin() - tally.texts.begin()];
  }
  for (size_t i = 0; i < tally.numbers.size(); ++i) {
    counts[vocabulary.CodeOf(tally.numbers[i])] += tally.counts[i];
  }
  counts.pop_back();
  return counts;
}

}  // namespace

double Median(const Tally& tally) {
  const int64_t present = tally.rows() - tally.missing;
  return std::midpoint(AtRank(tally, (present - 1) / 2), AtRank(tally, present / 2));
}

double Mode(const Tally& tally) {
  return tally.numbers[std::ranges::max_element(tally.counts) - tally.counts.begin()].real;
}

absl::StatusOr<Moments> MomentsOf(const Tally& tally, std::optional<double> fill,
                                  Counter& counter) {
  std::vector<ValueCount> values;
  values.reserve(tally.numbers.size() + 1);
  for (size_t i = 0; i < tally.numbers.size(); ++i) {
    values.push_back({tally.numbers[i].real, tally.counts[i]});
  }
  if (fill && tally.missing > 0) values.push_back({*fill, tally.missing});
  const auto is_first = [&](const ValueCount& other) { return other.value == values[0].value; };
  if (std::ranges::all_of(values, is_first)) return Moments{values[0].value, 0};

  const double rows = tally.rows() - (fill ? 0 : tally.missing);
  ASSIGN_OR_RETURN(const Sums plain, SumAround(0, values, counter));
  const double mean = plain.first.value() / rows;
  // The first of these sums would be zero, but for the rounding of the mean.
  ASSIGN_OR_RETURN(const Sums central, SumAround(mean, values, counter));
  const double offset = central.first.value() / rows;
  const double variance = central.second.value() / rows - offset * offset;
  if (!std::isfinite(variance)) {
    return Invalid("its values are too large to square; scale them down");
  }
  return Moments{mean, std::sqrt(std::max(variance, 0.0))};
}

void DescribeNumbers(const Tally& tally, v1::Distribution& distribution) {
  DescribeRows(tally, distribution);
  const int64_t present = distribution.rows() - tally.missing;
  int64_t at_most = 0;
  for (size_t i = 0; i < tally.numbers.size(); ++i) {
    at_most += tally.counts[i];
    while (at_most * kQuantileSteps >= present * distribution.quantiles_size()) {
      distribution.add_quantiles(tally.numbers[i].real);
      distribution.add_shares_at_most(1.0 * at_most / distribution.rows());
    }
  }
}

absl::Status DescribeCategories(const Tally& tally, const v1::Vocabulary* order, int64_t min_count,
                                v1::Vocabulary& vocabulary, v1::Distribution& distribution) {
  DescribeRows(tally, distribution);
  const double rows = distribution.rows();
  if (order != nullptr) {
    vocabulary = *order;
    ASSIGN_OR_RETURN(const std::vector<int64_t> counts, CountIn(*order, tally));
    for (const int64_t count : counts) distribution.add_category_shares(count / rows);
    return absl::OkStatus();
  }
  const bool are_whole = std::ranges::all_of(tally.numbers, &Number::is_integer);
  for (size_t i = 0; i < tally.counts.size(); ++i) {
    if (tally.counts[i] < min_count) continue;
    distribution.add_category_shares(tally.counts[i] / rows);
    if (tally.type == Tally::Type::kText) {
      vocabulary.add_texts(tally.texts[i]);
    } else if (tally.type == Tally::Type::kBool) {
      vocabulary.add_booleans(tally.numbers[i].integer != 0);
    } else if (are_whole) {
      vocabulary.add_integers(tally.numbers[i].integer);
    } else {
      vocabulary.add_reals(tally.numbers[i].real);
    }
  }
  // An empty vocabulary is one of text, and would refuse this column's numbers.
  if (distribution.category_shares().empty() && !tally.numbers.empty()) {
    return Invalid("none of its values has ", min_count, " rows; lower min_count or leave it out");
  }
  return absl::OkStatus();
}

}  // namespace understory
