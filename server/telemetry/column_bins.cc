#include "server/telemetry/column_bins.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "models/base/text.h"

namespace understory {
namespace {

constexpr int kBins = 10;

}  // namespace

ColumnBins::ColumnBins(const Column& column, const v1::Distribution& distribution,
                       std::vector<DriftTotals::Bin>& bins)
    : are_codes_(column.vocabulary != nullptr) {
  if (distribution.rows() == 0) return;
  if (are_codes_) {
    if (distribution.category_shares_size() != column.vocabulary->size()) return;
    ChooseCategories(*column.vocabulary, distribution, bins);
  } else {
    if (distribution.quantiles_size() != distribution.shares_at_most_size()) return;
    CutNumbers(column, distribution, bins);
  }
  // One more bin takes the rarer categories, or the numbers above the last edge.
  double rest = 1 - distribution.missing_share();
  for (const DriftTotals::Bin& bin : bins) rest -= bin.training_share;
  const std::string name = are_codes_ || keys_.empty()
                               ? "other"
                               : absl::StrCat(">", absl::StripPrefix(bins.back().name, "<="));
  bins.push_back({name, std::max(rest, 0.0)});
  bins.push_back({"missing", distribution.missing_share()});
}

void ColumnBins::CutNumbers(const Column& column, const v1::Distribution& distribution,
                            std::vector<DriftTotals::Bin>& bins) {
  double below = 0;  // The share of the training rows that the bins hold so far.
  for (int decile = 1; decile < kBins && !distribution.quantiles().empty(); ++decile) {
    const int at = decile * (distribution.quantiles_size() - 1) / kBins;
    const double quantile = distribution.quantiles(at);
    const double edge = column.float32 ? RoundToFloat32(quantile) : quantile;
    if (!std::isfinite(edge)) continue;
    if (keys_.empty() || edge > keys_.back()) {
      keys_.push_back(edge);
      // A quantile is the smallest value that reaches its rank. So if more rows are at most that
      // value than the rank accounts for, the surplus rows all have exactly that value.
      const double rank = 1.0 * at / std::max(distribution.quantiles_size() - 1, 1);
      const double tied =
          distribution.shares_at_most(at) - rank * (1 - distribution.missing_share());
      bins.push_back({IsCommon(tied, distribution) ? "<=" + FormatNumber(edge)
                                                   : absl::StrCat("<=p", decile * 100 / kBins)});
    }
    // Deciles that fall on one value share a bin.
    const double at_most = std::max(below, distribution.shares_at_most(at));
    bins.back().training_share += at_most - std::exchange(below, at_most);
  }
}

void ColumnBins::ChooseCategories(const Vocabulary& vocabulary,
                                  const v1::Distribution& distribution,
                                  std::vector<DriftTotals::Bin>& bins) {
  std::vector<int32_t> codes(vocabulary.size());
  std::iota(codes.begin(), codes.end(), 0);
  const auto share = [&](int32_t code) { return std::fmax(distribution.category_shares(code), 0); };
  std::ranges::stable_sort(codes, std::greater(), share);
  std::erase_if(codes, [&](int32_t code) { return !IsCommon(share(code), distribution); });
  codes.resize(std::min<size_t>(codes.size(), kBins));
  std::ranges::sort(codes);
  for (const int32_t code : codes) {
    keys_.push_back(code);
    bins.push_back({"=" + Printable(vocabulary.NameOf(code)), share(code)});
  }
}

size_t ColumnBins::BinOf(const CellValue& cell) const {
  if (cell.problem == Problem::kMissing) return keys_.size() + 1;
  const auto found = are_codes_ ? std::ranges::find(keys_, cell.value)
                                : std::ranges::lower_bound(keys_, cell.value);
  return found - keys_.begin();
}

}  // namespace understory
