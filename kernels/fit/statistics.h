// The statistics that fitting computes from one column's tally.
#pragma once

#include <cstdint>
#include <optional>

#include "absl/status/statusor.h"
#include "kernels/fit/counter.h"
#include "kernels/fit/tally.h"
#include "understory/v1/preprocessing.pb.h"

namespace understory {

struct Moments {
  double mean = 0;
  double std = 0;  // The population standard deviation, which divides by n.
};

// The tally must hold at least one number.
double Median(const Tally& tally);
double Mode(const Tally& tally);

// Counts missing values as `fill`, or skips them if it is absent. At least one value must count.
absl::StatusOr<Moments> MomentsOf(const Tally& tally, std::optional<double> fill, Counter& counter);

void DescribeNumbers(const Tally& tally, v1::Distribution& distribution);

// Describes the categories in `order`, or if that is null, those with at least `min_count` rows.
absl::Status DescribeCategories(const Tally& tally, const v1::Vocabulary* order, int64_t min_count,
                                v1::Vocabulary& vocabulary, v1::Distribution& distribution);

}  // namespace understory
