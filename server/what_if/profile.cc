// Works out what a column of numbers held in training.
#include <algorithm>

#include "absl/strings/str_format.h"
#include "models/base/text.h"
#include "server/what_if/varied_column.h"
#include "server/what_if/varied_row.h"

namespace understory::what_if {
namespace {

constexpr double kSecondsInYear = 365 * kSecondsInDay;

// Replies show these, and must not give one training row's value away.
double ToTwoDigits(double value) { return ParseDouble(absl::StrFormat("%.2g", value)).value_or(0); }

// Libraries split whole numbers at one of them, or halfway between two.
bool SplitsWholeNumbers(double threshold) {
  return std::abs(2 * threshold - std::round(2 * threshold)) <= 1e-6 * std::abs(threshold) + 1e-30;
}

// One or two thresholds may be such by chance, which shows if no whole number lies between them.
bool SplitOnlyWholeNumbers(const std::vector<double>& rising) {
  return std::ranges::all_of(rising, SplitsWholeNumbers) &&
         (rising.size() != 2 || std::ceil(rising[0]) < rising[1]);
}

}  // namespace

const v1::Distribution& DistributionOf(const Scorer& scorer, uint32_t column) {
  const auto& served = scorer.model().distributions;
  if (const auto found = served.find(scorer.schema().columns()[column].name);
      found != served.end()) {
    return found->second;
  }
  const auto& fitted = scorer.transformer().state().columns();
  return fitted.empty() ? v1::Distribution::default_instance() : fitted[column].distribution();
}

Profile Profile::Of(const Scorer& scorer, uint32_t column) {
  const Column& kind = scorer.schema().columns()[column];
  const bool is_date = kind.kind == Column::Kind::kDate;
  const v1::Distribution& trained = DistributionOf(scorer, column);
  std::vector<double> rising(trained.quantiles().begin(), trained.quantiles().end());
  const bool are_quantiles = !rising.empty();
  if (!are_quantiles) {
    for (const int64_t cut : CutsOn(scorer.model().plan(), column, false)) {
      rising.push_back(FromOrderKey(cut + 1));
    }
  }
  std::erase_if(rising, [](double value) { return !(std::abs(value) < kFarthest); });
  std::ranges::sort(rising);
  Profile profile{.spread = is_date ? kSecondsInYear : 1,
                  .is_whole = kind.type == ValueType::kInteger};
  if (rising.empty()) return profile;

  const size_t twentieth = (rising.size() - 1) / 20;
  profile.usual = {rising[twentieth], rising[rising.size() - 1 - twentieth]};
  if (profile.usual.is_single()) profile.usual = {rising.front(), rising.back()};
  if (!profile.usual.is_single()) {
    profile.spread = ToTwoDigits(profile.usual.high - profile.usual.low);
  }
  profile.median = rising[rising.size() / 2];
  profile.is_never_negative =
      !is_date && rising.front() >= 0 && (are_quantiles || rising.size() > 1);
  profile.largest = std::max(-rising.front(), rising.back());
  const auto is_whole = [](double value) { return value == std::round(value); };
  profile.is_whole |= are_quantiles
                          ? std::ranges::all_of(rising, is_whole) && !trained.hides_fractions()
                          : SplitOnlyWholeNumbers(rising);
  return profile;
}

}  // namespace understory::what_if
