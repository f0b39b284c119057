#include "kernels/reference/reference.h"

#include <bit>
#include <cmath>

#include "kernels/testing/random_models.h"
#include "models/base/testing.h"

namespace understory::reference {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

// The definition: a player's gain on joining each coalition, weighted by how many orders lead
// there.
std::vector<double> ShapleyBySubsets(const Model& model, std::span<const double> features) {
  const int players = model.program.players().size();
  std::vector<std::vector<double>> worth;
  for (uint32_t subset = 0; subset < 1u << players; ++subset) {
    std::vector<bool> known(players);
    for (int i = 0; i < players; ++i) known[i] = subset >> i & 1;
    worth.push_back(ExpectedMargins(model, features, known));
  }
  std::vector<double> values(model.forest.outputs() * players);
  for (size_t at = 0; at < values.size(); ++at) {
    const uint32_t player = 1u << at % players;
    for (uint32_t subset = 0; subset < worth.size(); ++subset) {
      if (subset & player) continue;
      const int size = std::popcount(subset);
      const double weight =
          std::tgamma(size + 1) * std::tgamma(players - size) / std::tgamma(players + 1);
      values[at] += weight * (worth[subset | player][at / players] - worth[subset][at / players]);
    }
  }
  return values;
}

TEST(Reference, AgreesWithSubsetEnumeration) {
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const ModelSize size{.features = 1 + random.Below(8),
                         .depth = 1 + random.Below(7),
                         .outputs = 1 + random.Below(2)};
    const Model model = seed % 2 == 0 ? RandomTrees(random, size) : RandomPaths(random, size);
    const std::vector<double> row = RandomValues(random, size.features);
    EXPECT_THAT(Shapley(model, row), Pointwise(DoubleNear(1e-13), ShapleyBySubsets(model, row)));
    const std::vector<bool> all_known(model.program.players().size(), true);
    EXPECT_THAT(Margins(model.forest, row),
                Pointwise(DoubleNear(1e-13), ExpectedMargins(model, row, all_known)));
  }
}

TEST(Reference, SplitsAnAndGateEvenly) {
  // Worth 80 if both are high, which a quarter of the training rows were.
  const Tree tree{.nodes = {{.left = 1, .right = 2, .feature = 0},
                            {.index = 0, .cover = 2},
                            {.left = 3, .right = 4, .feature = 1, .cover = 2},
                            {.index = 0, .cover = 1},
                            {.index = 1, .cover = 1}},
                  .values = {0, 80}};
  EXPECT_THAT(Shapley(ModelOf({.features = 2, .intercepts = {0}, .trees = {tree}}),
                      std::vector<double>{1, 1}),
              ElementsAre(30, 30));
}

}  // namespace
}  // namespace understory::reference
