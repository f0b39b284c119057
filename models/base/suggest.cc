#include "models/base/suggest.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "models/base/text.h"

namespace understory {
namespace {

// The word can be a caller's, and of any length.
constexpr size_t kLongestWord = 100;

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> costs(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : a) {
    size_t diagonal = costs[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replacing = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(costs[j], std::min({replacing, costs[j] + 1, costs[j - 1] + 1}));
    }
  }
  return costs.back();
}

}  // namespace

std::string Suggest(std::string_view word, const std::vector<std::string_view>& names,
                    std::string_view otherwise) {
  const std::string typed = absl::AsciiStrToLower(word.substr(0, kLongestWord));
  const auto distance = [&](std::string_view name) -> size_t {
    const std::string known = absl::AsciiStrToLower(name);
    return absl::EndsWith(known, "_" + typed) ? 1 : EditDistance(typed, known);
  };
  if (names.empty()) return "it takes none";
  const std::string_view nearest = *std::ranges::min_element(names, {}, distance);
  return distance(nearest) <= (nearest.size() + 2) / 3
             ? absl::StrCat("did you mean ", Quote(nearest), "?")
         : !otherwise.empty() ? std::string(otherwise)
                              : absl::StrCat("the choices are ", absl::StrJoin(names, ", "));
}

}  // namespace understory
