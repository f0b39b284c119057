#include "models/formats/lightgbm_text.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/formats/json.h"

namespace understory {

absl::Status LightgbmBlock::AllowOnly(std::initializer_list<std::string_view> keys) const {
  for (const auto& [key, value] : values_) {
    if (std::ranges::find(keys, key) == keys.end()) {
      return Invalid("it has the line ", Quote(key), kUnknownToReader);
    }
  }
  return absl::OkStatus();
}

std::vector<std::string_view> LightgbmBlock::Words(std::string_view key) const {
  const auto found = values_.find(key);
  if (found == values_.end()) return {};
  return absl::StrSplit(found->second, ' ', absl::SkipEmpty());
}

absl::StatusOr<std::vector<double>> LightgbmBlock::Reals(std::string_view key,
                                                         int64_t count) const {
  if (count > 0 && !Has(key)) return Invalid("the line ", key, "= is missing");
  const std::vector<std::string_view> words = Words(key);
  if (std::ssize(words) != count) {
    return Invalid(key, " has ", Count(words.size(), "value"), " where ", count, " are expected");
  }
  std::vector<double> reals;
  reals.reserve(count);
  for (const std::string_view word : words) {
    const std::optional<double> real = ParseDouble(word);
    if (!real) return Invalid(key, " holds ", Quote(word), ", which is not a number");
    reals.push_back(*real);
  }
  return reals;
}

absl::StatusOr<std::vector<int64_t>> LightgbmBlock::Integers(std::string_view key, int64_t count,
                                                             int64_t low, int64_t high) const {
  ASSIGN_OR_RETURN(const std::vector<double> reals, Reals(key, count));
  std::vector<int64_t> integers;
  integers.reserve(count);
  for (const double real : reals) {
    if (!(real >= low && real <= high && real == std::trunc(real))) {
      return Invalid(key, " holds ", FormatNumber(real),
                     ", which is out of range: it must be a whole number from ", low, " to ", high);
    }
    integers.push_back(static_cast<int64_t>(real));
  }
  return integers;
}

absl::StatusOr<int64_t> LightgbmBlock::Integer(std::string_view key, int64_t low,
                                               int64_t high) const {
  ASSIGN_OR_RETURN(const std::vector<int64_t> one, Integers(key, 1, low, high));
  return one[0];
}

absl::StatusOr<LightgbmText> SplitLightgbm(std::string_view text) {
  LightgbmText file;
  bool trees_ended = false;
  bool in_importances = false;
  bool in_parameters = false;
  std::string_view last_line;
  for (std::string_view line : absl::StrSplit(text, absl::ByAnyChar("\r\n"), absl::SkipEmpty())) {
    line = last_line = absl::StripTrailingAsciiWhitespace(line);
    if (line.empty()) continue;
    if (absl::ConsumePrefix(&line, "pandas_categorical:")) {
      file.pandas_categorical = line;
    } else if (line == "end of trees" || line == "feature importances:" ||
               line == "feature_importances:") {
      trees_ended = in_importances = true;
    } else if (trees_ended) {
      if (line == "parameters:") in_parameters = std::exchange(in_importances, false);
      if (line == "end of parameters") in_parameters = false;
      if (absl::ConsumePrefix(&line, "[categorical_feature: ")) {
        file.categorical_feature = absl::StripSuffix(line, "]");
      }
    } else if (line.starts_with("Tree=")) {
      file.trees.emplace_back();
    } else {
      const std::pair<std::string_view, std::string_view> entry =
          absl::StrSplit(line, absl::MaxSplits('=', 1));
      if (!(file.trees.empty() ? file.header : file.trees.back()).Add(entry.first, entry.second)) {
        return Invalid("the key ", Quote(entry.first), " appears twice in one block");
      }
    }
  }
  // A whole v2 file may stop after its last tree. Later ones go on to list their parameters.
  const bool is_v2 = file.header.Words("version") == std::vector<std::string_view>{"v2"};
  const bool all_trees =
      !file.header.Has("tree_sizes") || file.header.Words("tree_sizes").size() == file.trees.size();
  const bool last_tree_whole = !file.trees.empty() && file.trees.back().Has("shrinkage");
  const bool cut_in_trailer =
      in_parameters ||
      (in_importances && !text.ends_with('\n') && !last_line.starts_with("pandas_categorical:")) ||
      (!last_line.empty() && std::string_view("pandas_categorical").starts_with(last_line));
  if (!all_trees || cut_in_trailer || !(trees_ended || (is_v2 && last_tree_whole))) {
    return Invalid(
        "the file stops before the end of the model, so it is truncated; copy or save it again");
  }
  return file;
}

}  // namespace understory
