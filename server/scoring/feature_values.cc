// A plot sets a contribution against the value that earned it. A caller has its columns' cells, but
// not the features that are derived from them, so an explanation can bring those along.
#include <algorithm>
#include <set>

#include "models/base/status.h"
#include "server/scoring/scored_rows.h"

namespace understory {
namespace {

constexpr size_t kMostFeaturesWithValues = 10'000;
constexpr int64_t kRowsTransformedAtOnce = 16;

bool FlagsMissing(const Program& program, uint32_t feature) {
  const StepList list = program.Select({&feature, 1});
  return list.steps[list.results[0]].op == Op::kIsMissing;
}

}  // namespace

std::map<uint32_t, uint32_t> FindValued(const Grouping& grouping, const Program& ungrouped) {
  const Program& program = grouping.plan().program;
  if (program.features().size() > kMostFeaturesWithValues) return {};
  std::set<std::string_view> derived;
  for (const Contributor& each : ungrouped.contributors()) {
    if (!program.schema().Find(each.name)) derived.insert(each.name);
  }
  std::map<uint32_t, std::vector<uint32_t>> features;  // By contributor.
  for (uint32_t i = 0; i < program.features().size(); ++i) {
    const uint32_t player = program.features()[i].player;
    const Program::Player& credited = program.players()[player];
    if (!grouping.players.empty()) {
      features[player].push_back(i);
    } else if (credited.size() == 1 && derived.contains(program.contributors()[credited[0]].name)) {
      features[credited[0]].push_back(i);
    }
  }
  std::map<uint32_t, uint32_t> valued;
  for (auto& [contributor, own] : features) {
    if (own.size() == 2) std::erase_if(own, [&](uint32_t i) { return FlagsMissing(program, i); });
    if (own.size() == 1) valued[contributor] = own[0];
  }
  return valued;
}

absl::StatusOr<std::vector<double>> FeatureValuesFor(const ScoredRows& scored) {
  const Grouping& grouping = *scored.query.explain->grouping;
  const Engine& engine = *grouping.engines->cpu;
  const Shape shape = engine.shape();
  std::vector<double> values;
  values.reserve(scored.count() * grouping.valued.size());
  for (int64_t first = 0; first < scored.count() && !grouping.valued.empty();
       first += kRowsTransformedAtOnce) {
    const int64_t count = std::min(kRowsTransformedAtOnce, scored.count() - first);
    Results results(shape, Task::kTransform, count);
    const Part part{&scored.query.rows, scored.first + first, count, &results};
    RETURN_IF_ERROR(engine.Run({Task::kTransform}, {&part, 1}));
    for (int64_t row = 0; row < count; ++row) {
      const std::span<const double> line = results.features.span().subspan(row * shape.features);
      for (const auto& [contributor, feature] : grouping.valued) {
        values.push_back(scored.Rejected(first + row) ? kMissing : line[feature]);
      }
    }
  }
  return values;
}

}  // namespace understory
