// Makes up the example row in a model's description.
#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "absl/strings/str_format.h"
#include "models/base/text.h"
#include "server/model/describe.h"
#include "server/scoring/compiled_model.h"
#include "server/telemetry/column_bins.h"

namespace understory {
namespace {

using google::protobuf::Value;

// Many probes are one real row with a cell changed, so each value counts once. Empty if the values
// are so few that their median would give that row's away.
std::vector<double> DistinctInProbes(const Column& column, const v1::Serving& serving) {
  constexpr size_t kFewest = 7;
  std::set<double> numbers;
  for (const v1::Probe& probe : serving.probes()) {
    const auto found = probe.record().fields().find(column.name);
    if (found != probe.record().fields().end() && found->second.has_number_value()) {
      numbers.insert(found->second.number_value());
    }
  }
  if (numbers.size() < kFewest) return {};
  return {numbers.begin(), numbers.end()};
}

// The median of the training rows, or else of the probes, to two digits. Zero if there are neither.
double TypicalNumber(const Column& column, const v1::Distribution& training,
                     const v1::Serving& serving) {
  std::vector<double> numbers(training.quantiles().begin(), training.quantiles().end());
  if (!IsCommon(1 - training.missing_share(), training)) {
    numbers = DistinctInProbes(column, serving);
  }
  std::erase_if(numbers, [](double number) { return !std::isfinite(number); });
  if (numbers.empty()) return 0;
  return ParseDouble(absl::StrFormat("%.2g", numbers[numbers.size() / 2])).value_or(0);
}

Value TypicalCategory(const Column& column, const v1::Distribution& training) {
  const auto& shares = training.category_shares();
  const bool has_shares = shares.size() == column.vocabulary->size();
  const int32_t code = has_shares ? std::ranges::max_element(shares) - shares.begin() : 0;
  const bool is_rare = has_shares && !IsCommon(shares[code], training);
  Value value;
  if (is_rare && column.rules.missing == Policy::kAllow) {
    value.set_null_value({});
  } else {
    value.set_string_value(column.vocabulary->NameOf(code));
  }
  return value;
}

// A number that comes out as zero is `zero` instead.
Value TypicalCell(const Column& column, const v1::Distribution& training,
                  const v1::Serving& serving, double zero) {
  if (column.vocabulary != nullptr && column.vocabulary->size() > 0) {
    return TypicalCategory(column, training);
  }
  Value value;
  if (column.takes_text()) {
    value.set_string_value(column.hashes_integers() ? "0" : "text");
  } else {
    const double number = TypicalNumber(column, training, serving);
    value.set_number_value(
        std::clamp(number == 0 ? zero : number, column.rules.low, column.rules.high));
  }
  return value;
}

}  // namespace

std::optional<google::protobuf::Struct> MakeExample(const v1::Serving& serving,
                                                    const Scorer& scorer) {
  const auto& fitted = scorer.transformer().state().columns();
  for (const double zero : {0, 1}) {  // A derived feature may divide by it.
    Records records;
    auto& cells = *records.Add()->mutable_fields();
    for (uint32_t i = 0; i < scorer.schema().size(); ++i) {
      const Column& column = scorer.schema().columns()[i];
      const v1::Distribution& training =
          fitted.empty() ? v1::Distribution::default_instance() : fitted[i].distribution();
      cells[column.name] = TypicalCell(column, training, serving, zero);
    }
    if (CheckRecords(records, scorer.model()).ok()) return records[0];
  }
  return std::nullopt;
}

}  // namespace understory
