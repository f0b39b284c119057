// Picks a row's reasons from its contributions.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "server/scoring/scored_rows.h"

namespace understory {
namespace {

// Of a row's largest contribution. Kernels differ by less than this, so they break ties alike.
constexpr double kTie = 1e-6;

// To find more reasons than this, one sort is quicker than a pass for each.
constexpr size_t kMostPasses = 8;

using Places = absl::InlinedVector<uint32_t, 64>;

// The places of the positive values that are large enough, the largest first. It stops after
// `wanted` of them, but never within a tie.
Places Rank(std::span<const float> values, double sign, double min_size, size_t wanted) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  const double tie = kTie * largest;
  // A key is a value's magnitude, whose bits sort as it does, and then its place. Signs are as good
  // as random, so these loops do without branches.
  absl::InlinedVector<uint64_t, 64> keys(values.size());
  uint64_t* const first = keys.data();
  size_t left = 0;
  for (uint32_t i = 0; i < values.size(); ++i) {
    first[left] = uint64_t{std::bit_cast<uint32_t>(std::abs(values[i]))} << 32 | i;
    left +=
        static_cast<int>(sign * values[i] > tie) & static_cast<int>(sign * values[i] >= min_size);
  }
  const bool is_sorted = wanted > kMostPasses || left > kMostPasses * kMostPasses;
  if (is_sorted) std::sort(first, first + left);
  Places order;
  size_t tie_start = 0;
  for (; left > 0; --left) {
    uint64_t top = first[left - 1];
    for (size_t i = 0; !is_sorted && i + 1 < left; ++i) {
      top = std::max(top, std::exchange(first[i], std::min(first[i], top)));
    }
    const auto place = static_cast<uint32_t>(top);
    if (!order.empty() && sign * (values[order.back()] - values[place]) > tie) {
      if (order.size() - tie_start > 1) std::sort(order.begin() + tie_start, order.end());
      tie_start = order.size();
      if (tie_start >= wanted) return order;
    }
    order.push_back(place);
  }
  std::sort(order.begin() + tie_start, order.end());
  return order;
}

}  // namespace

RowReasons ReasonsFor(const CompiledModel& model, const ScoredRows& scored, int64_t row) {
  if (scored.Rejected(row)) return {};
  const ExplainSettings& settings = *scored.query.explain;
  const ExplainSettings::Reasons& rule = *settings.reasons;
  const std::vector<std::string>& classes = model.facts.classes;
  const uint32_t outcome = rule.outcome ? *rule.outcome : scored.classes[row];
  RowReasons chosen{classes.empty() ? absl::StrCat(outcome) : classes[outcome]};

  // A binary classifier's one output belongs to its second class.
  const bool is_binary = !classes.empty() && scored.shape.outputs == 1;
  const double toward = (is_binary && outcome == 0) != settings.falls ? -1 : 1;
  const std::span<const float> values = scored.Contributions(row, is_binary ? 0 : outcome);
  const auto& wordings = model.reason_policy.wording();
  int64_t rank = 0;
  for (const uint32_t place : Rank(values, rule.away ? -toward : toward, rule.min_size,
                                   rule.count + rule.excluded_count)) {
    if (std::ssize(chosen.reasons) == rule.count) break;
    const Contributor& contributor = settings.ContributorAt(place);
    ++rank;
    if (rule.excluded[settings.layout->ContributorAt(place)]) {
      if (rank <= rule.count) chosen.withheld.push_back(&contributor);
      continue;
    }
    const auto wording = wordings.empty() ? wordings.end() : wordings.find(contributor.name);
    chosen.reasons.push_back({&contributor, toward * values[place],
                              wording == wordings.end() ? nullptr : &wording->second});
  }
  return chosen;
}

google::protobuf::Value CellAsSent(const Query& query, int64_t row, uint32_t column) {
  if (query.records == nullptr) {
    const Place place = query.rows.place_as_sent(column);
    return ValueOf(query.rows.sources[place.source], row, place.position);
  }
  const Schema& schema = query.engines->plan->program.schema();
  const auto& fields = query.records->Get(row).fields();
  const auto found = fields.find(schema.columns()[column].name);
  if (found != fields.end()) return found->second;
  for (const auto& [name, value] : fields) {
    if (schema.Find(name) == column) return value;
  }
  return ValueOf(Number());
}

}  // namespace understory
