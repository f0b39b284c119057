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

}  // namespace

Profile Profile::Of(const Scorer& scorer, uint32_t column) {
  const Column& kind = scorer.schema().columns()[column];
  const bool is_date = kind.kind == Column::Kind::kDate;
  std::vector<double> rising;
  const auto& fitted = scorer.transformer().state().columns();
  const auto served = scorer.model().distributions.find(kind.name);
  if (const bool is_served = served != scorer.model().distributions.end();
      is_served || !fitted.empty()) {
    const auto& quantiles =
        (is_served ? served->second : fitted[column].distribution()).quantiles();
    rising.assign(quantiles.begin(), quantiles.end());
  }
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
  profile.is_whole |= are_quantiles
                          ? std::ranges::all_of(rising, [](double x) { return x == std::round(x); })
                          : std::ranges::all_of(rising, SplitsWholeNumbers) && rising.size() > 2;
  return profile;
}

}  // namespace understory::what_if
