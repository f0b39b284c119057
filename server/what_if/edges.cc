#include "server/what_if/edges.h"

#include <algorithm>
#include <numeric>

namespace understory::what_if {
namespace {

using Tests = std::vector<VariedRow::Test>;

constexpr size_t kMostTests = 8192;
// In runs of the preprocessing. One edge takes about 70.
constexpr int64_t kEffort = 100'000;
constexpr int64_t kEffortForTest = 150;

// It works on OrderKeys, so that 64 halvings reach any float64.
class EdgeFinder {
 public:
  EdgeFinder(VariedRow& row, size_t column, int64_t effort)
      : row_(row), column_(column), effort_(effort) {}

  // Returns false if the effort ran out.
  bool Divide(int64_t low, int64_t high, const Tests& tests) {
    if (low == high || tests.empty()) return true;
    if (--effort_ < 0) return false;
    row_.Set(column_, {FromOrderKey(low), FromOrderKey(high)});
    Tests open;
    std::ranges::copy_if(tests, std::back_inserter(open),
                         [&](const auto& test) { return row_.Try(test).is_open(); });
    if (open.empty()) return true;

    const VariedRow::Test& test = open[open.size() / 2];
    const bool at_low = Passes(test, low);
    int64_t below = std::midpoint(low, high);
    bool is_edge = Passes(test, high) != at_low;
    if (is_edge) {
      below = low;
      for (int64_t above = high; below + 1 < above;) {
        const int64_t middle = std::midpoint(below, above);
        (Passes(test, middle) == at_low ? below : above) = middle;
      }
    } else {
      is_edge = std::ranges::any_of(
          open, [&](const auto& each) { return Passes(each, below) != Passes(each, below + 1); });
    }
    if (!Divide(low, below, open)) return false;
    if (is_edge) edges.push_back(FromOrderKey(below + 1) + 0.0);
    return Divide(below + 1, high, open);
  }

  std::vector<double> edges;

 private:
  bool Passes(const VariedRow::Test& test, int64_t key) {
    --effort_;
    return row_.Passes(test, column_, FromOrderKey(key) + 0.0);
  }

  VariedRow& row_;
  const size_t column_;
  int64_t effort_;
};

}  // namespace

std::optional<std::vector<double>> FindEdges(VariedRow& row, size_t column, Interval range,
                                             const Tests& tests) {
  if (tests.size() > kMostTests) return std::nullopt;
  EdgeFinder finder(row, column, kEffort + kEffortForTest * std::ssize(tests));
  const bool found = finder.Divide(OrderKey(range.low), OrderKey(range.high), tests);
  row.Set(column, Interval::Anything());
  return found ? std::optional(std::move(finder.edges)) : std::nullopt;
}

}  // namespace understory::what_if
