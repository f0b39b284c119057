#include "client/files/column_names.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "client/files/cell_text.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

absl::StatusOr<std::vector<size_t>> Match(std::span<const std::string> names,
                                          const std::vector<std::string_view>& wanted,
                                          std::string_view purpose) {
  absl::flat_hash_map<std::string_view, std::vector<size_t>> exact;
  absl::flat_hash_map<std::string, std::vector<size_t>> loose;
  for (size_t i = 0; i < names.size(); ++i) exact[names[i]].push_back(i);
  const absl::flat_hash_set<std::string_view> own(wanted.begin(), wanted.end());
  for (size_t i = 0; i < names.size(); ++i) {
    if (!own.contains(names[i])) loose[LooseName(names[i])].push_back(i);
  }
  std::vector<size_t> cells;
  std::vector<std::string> absent;
  for (const std::string_view name : wanted) {
    // The match is removed, so that no two columns get the same cell.
    const std::vector<size_t> found =
        std::exchange(exact.contains(name) ? exact[name] : loose[LooseName(name)], {});
    if (found.size() > 1) return Invalid("column ", Quote(name), " appears twice");
    if (found.empty()) absent.push_back(Quote(name));
    cells.insert(cells.end(), found.begin(), found.end());
  }
  if (absent.empty()) return cells;
  return Invalid("it lacks ", Count(absent.size(), "column"), " ", purpose, ": ",
                 absl::StrJoin(std::span(absent).first(std::min<size_t>(absent.size(), 5)), ", "),
                 absent.size() > 5 ? ", ..." : "");
}

}  // namespace

absl::StatusOr<std::vector<size_t>> MatchNames(std::span<const std::string> names,
                                               const v1::Model& model) {
  std::vector<std::string_view> wanted;
  wanted.reserve(model.columns_size());
  for (const v1::ColumnInfo& column : model.columns()) wanted.push_back(column.name());
  return Match(names, wanted, "that the model needs");
}

absl::StatusOr<std::vector<size_t>> MatchKept(std::span<const std::string> names,
                                              std::span<const std::string> keep) {
  return Match(names, {keep.begin(), keep.end()}, "to keep");
}

}  // namespace understory
