// Reads the flags that say which columns may vary, and how.
#include <algorithm>

#include "absl/strings/str_split.h"
#include "client/cli/verbs.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

// Splits COLUMN=VALUE. Either may hold an equals sign, so the longest name that fits is taken.
absl::StatusOr<std::pair<const v1::ColumnInfo*, std::string>> SplitAtColumn(
    std::string_view flag, const std::string& setting, const v1::Model& model) {
  const v1::ColumnInfo* found = nullptr;
  for (const v1::ColumnInfo& column : model.columns()) {
    if (setting.starts_with(column.name() + "=") &&
        (found == nullptr || column.name().size() > found->name().size())) {
      found = &column;
    }
  }
  if (found == nullptr) {
    return Invalid(flag, " ", Quote(setting),
                   " does not start with one of the model's columns and =");
  }
  return std::pair(found, setting.substr(found->name().size() + 1));
}

}  // namespace

absl::Status ReadVaryFlags(const VaryFlags& flags, const v1::Model& model,
                           google::protobuf::RepeatedPtrField<std::string>& vary,
                           google::protobuf::Map<std::string, v1::Variation>& limits) {
  vary.Assign(flags.columns.begin(), flags.columns.end());
  for (const std::string& name : flags.up) limits[name].set_direction(v1::Variation::DIRECTION_UP);
  for (const std::string& name : flags.down) {
    if (std::ranges::count(flags.up, name) > 0) {
      return Invalid(Quote(name), " is in --up and --down");
    }
    limits[name].set_direction(v1::Variation::DIRECTION_DOWN);
  }
  for (const auto& [flag, settings, bound] :
       {std::tuple("--min", &flags.mins, &v1::Variation::mutable_min),
        {"--max", &flags.maxes, &v1::Variation::mutable_max}}) {
    for (const std::string& setting : *settings) {
      ASSIGN_OR_RETURN(const auto split, SplitAtColumn(flag, setting, model));
      (limits[split.first->name()].*bound)()->set_string_value(split.second);
    }
  }
  for (const auto& [flag, settings, set] :
       {std::tuple("--step", &flags.steps, &v1::Variation::set_step),
        {"--cost", &flags.costs, &v1::Variation::set_cost},
        {"--spread", &flags.spreads, &v1::Variation::set_spread}}) {
    for (const std::string& setting : *settings) {
      ASSIGN_OR_RETURN(const auto split, SplitAtColumn(flag, setting, model));
      const std::optional<double> number = ParseDouble(split.second);
      if (!number) return Invalid(flag, " ", Quote(setting), " does not end in a number");
      (limits[split.first->name()].*set)(*number);
    }
  }
  for (const std::string& setting : flags.categories) {
    ASSIGN_OR_RETURN(const auto split, SplitAtColumn("--categories", setting, model));
    const auto& [column, list] = split;
    std::vector<std::string> names = {list};  // One that holds a comma is given alone.
    if (std::ranges::count(column->vocabulary().texts(), list) == 0) {
      names = absl::StrSplit(list, ',');
    }
    for (const std::string& name : names) {
      limits[column->name()].add_categories()->set_string_value(name);
    }
  }
  return absl::OkStatus();
}

}  // namespace understory::cli
