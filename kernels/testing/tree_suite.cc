// Every engine against the float64 reference, on seeded random models.

#include <cmath>
#include <numeric>

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/levels.h"
#include "kernels/cpu/sweeps.h"
#include "kernels/reference/reference.h"
#include "kernels/self_check.h"
#include "kernels/testing/engine_suite.h"
#include "kernels/testing/random_models.h"

namespace understory {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;

// On both sides of each vector width and of the tile's.
constexpr int kBatchSizes[] = {1, 2, 4, 5, 8, 9, 17, 63, 64, 65, 130};

void ExpectSame(const Results& actual, const Results& expected, double scale) {
  EXPECT_THAT(actual.margins.span(), Pointwise(DoubleNear(1e-12 * scale), expected.margins.span()));
  EXPECT_THAT(actual.predictions.span(),
              Pointwise(DoubleNear(1e-12 * scale), expected.predictions.span()));
  EXPECT_THAT(actual.contributions.span(),
              Pointwise(FloatNear(kTolerance * scale), expected.contributions.span()));
  EXPECT_EQ(actual.faults, expected.faults);
}

void ExpectAgreement(const Engine& engine, const Model& model, const Rows& rows,
                     Task task = Task::kExplain) {
  ExpectSame(Must(engine.Run({task}, rows)), Must(reference::MakeEngine(model)->Run({task}, rows)),
             model.forest.scale());
}

Tree Stump(double threshold, double left_cover, double right_cover, double left, double right) {
  return {.nodes = {{.left = 1, .right = 2, .threshold = threshold},
                    {.index = 0, .cover = left_cover},
                    {.index = 1, .cover = right_cover}},
          .values = {left, right}};
}

TEST_P(EngineSuite, RandomTrees) {
  for (int seed = 0; seed < 110 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Model model = RandomTrees(random, {.features = 1 + random.Below(12),
                                             .trees = random.Below(6),
                                             .depth = 1 + random.Below(6),
                                             .outputs = 1 + random.Below(3)});
    const Rows rows = RandomRows(random, model, kBatchSizes[seed % std::size(kBatchSizes)]);
    ExpectAgreement(*Load(model), model, rows);
    ExpectAgreement(*Load(model), model, rows, Task::kPredict);
  }
}

TEST_P(EngineSuite, SymmetricTreesWithAnswersAndWithout) {
  int answered = 0;
  int too_deep = 0;
  for (int seed = 0; seed < 44 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const int depth = 1 + seed % 10;
    const Model model = RandomSymmetricTrees(random, {.features = 1 + random.Below(12),
                                                      .trees = 1 + random.Below(depth > 6 ? 3 : 12),
                                                      .depth = depth,
                                                      .outputs = 1 + random.Below(2)});
    for (const auto plan = Must(Plan::Compile(model)); const FlatTree& tree : plan->trees) {
      answered += tree.has_answers();
      too_deep += tree.symmetric_levels > 0 && !tree.has_answers();
    }
    const auto engine = Load(model);
    const int count = kBatchSizes[seed % (depth > 6 ? 6 : std::size(kBatchSizes))];
    ExpectAgreement(*engine, model, RandomRows(random, model, count));
    ExpectAgreement(*engine, model, RandomRows(random, model, 70), Task::kPredict);
  }
  EXPECT_GT(answered, 100);
  EXPECT_GT(too_deep, 3);
}

TEST_P(EngineSuite, BatchesOfAFewRowsAndOfSeveralTiles) {
  for (const int count : {1, 2, 3, 4, 5, 6, 7, 31, 33, 129, 256, 257, 513, 777}) {
    SCOPED_TRACE(count);
    Random random(count);
    for (const auto make : {RandomTrees, RandomSymmetricTrees}) {
      const Model model =
          make(random, {.features = 7, .trees = 11, .depth = 4, .outputs = 1 + count % 2});
      const Rows rows = RandomRows(random, model, count);
      ExpectAgreement(*Load(model), model, rows);
      ExpectAgreement(*Load(model), model, rows, Task::kPredict);
    }
  }
}

TEST_P(EngineSuite, SeveralTilesThroughMorePartialsThanOneHolds) {
  Random random(3);
  const Model model = RandomTrees(random, {.features = 16, .trees = 700, .depth = 5, .outputs = 3});
  ASSERT_GT(Must(Plan::Compile(model))->partials(), 700);
  ExpectAgreement(*Load(model), model, RandomRows(random, model, 258));
}

TEST_P(EngineSuite, PredictsTreesOfEverySizeInOneForest) {
  Random random(5);
  const Model model = RandomTrees(random, {.features = 8, .trees = 30, .depth = 13, .grid = 900});
  const auto plan = Must(Plan::Compile(model));
  const cpu::Sweeps all = cpu::Sweeps::Of(*plan);
  ASSERT_GT(all.sweeps.size(), 1u);
  ASSERT_TRUE(std::ranges::all_of(all.sweeps, [](auto sweep) { return sweep.fewest_rows <= 256; }));
  ASSERT_GT(std::ranges::count(all.groups, -1, &cpu::SweepGroup::first_exit), 0);
  ASSERT_FALSE(all.exits.empty());
  ExpectAgreement(*Load(model), model, RandomRows(random, model, 530, 900), Task::kPredict);
}

// So that neither the device nor the size of a batch can change a decision.
TEST_P(EngineSuite, PredictionsHaveTheSameBitsOnEveryDeviceAndInAnyBatch) {
  Random random(8);
  for (const int outputs : {1, 3}) {
    const Model model =
        RandomTrees(random, {.features = 6, .trees = 90, .depth = 6, .outputs = outputs});
    const Rows rows = RandomRows(random, model, 130);
    const Results expected =
        Must(Must(cpu::OpenDevice().load(Must(Plan::Compile(model))))->Run({Task::kPredict}, rows));
    const auto engine = Load(model);
    for (const Task task : {Task::kPredict, Task::kExplain}) {
      Results actual(engine->shape(), task, rows.count);
      for (const auto& [first, count] : {std::pair(0, 1), {1, 5}, {6, 124}}) {
        const Part part{&rows, first, count, &actual, first};
        Must(engine->Run({task}, {&part, 1}));
      }
      EXPECT_THAT(actual.margins.span(), Pointwise(::testing::Eq(), expected.margins.span()));
      EXPECT_THAT(actual.predictions.span(),
                  Pointwise(::testing::Eq(), expected.predictions.span()));
    }
  }
}

TEST_P(EngineSuite, RandomEnsemblesOfPaths) {
  for (int seed = 0; seed < 44 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Model model = RandomPaths(random, {.features = 2 + random.Below(14),
                                             .trees = 1 + random.Below(12),
                                             .depth = 1 + random.Below(16),
                                             .outputs = 1 + random.Below(4)});
    ExpectAgreement(*Load(model), model,
                    RandomRows(random, model, kBatchSizes[seed % std::size(kBatchSizes)]));
  }
}

TEST_P(EngineSuite, DeepTrees) {
  // Depths either side of where GPU stacks leave shared memory, and the greatest depth allowed.
  for (const auto& [depth, features] :
       {std::pair(20, 20), {21, 21}, {41, 9}, {42, 9}, {kMaxDepth, 7}, {kMaxDepth, kMaxDepth}}) {
    SCOPED_TRACE(depth);
    Random random(depth + features);
    const Model model = RandomPaths(random, {.features = features, .trees = 1, .depth = depth});
    const auto engine = Load(model);
    for (const int count : {1, 3}) {
      ExpectAgreement(*engine, model, RandomRows(random, model, count));
    }
  }
}

TEST_P(EngineSuite, ARowThatFollowsTheDeepestPath) {
  Tree tree;
  for (int32_t depth = 0; depth < kMaxDepth; ++depth) {
    tree.nodes.push_back(
        {.left = 2 * depth + 1, .right = 2 * depth + 2, .feature = depth, .cover = 0.5});
    tree.nodes.push_back({.index = 0, .cover = 0.5});
  }
  tree.nodes.push_back({.index = 1, .cover = 0.5});
  tree.values = {0, 1};
  const Model model = ModelOf({.features = kMaxDepth, .intercepts = {0}, .trees = {tree}});
  for (const int count : {1, 5}) {
    const Results results = Must(
        Load(model)->Run({Task::kExplain}, RowsOf(std::vector(count * kMaxDepth, 1.0), kMaxDepth)));
    EXPECT_THAT(results.contributions.span(), ::testing::Each(FloatNear(1.0 / kMaxDepth, 1e-6)));
  }
}

TEST_P(EngineSuite, LargeTreesWithManyThresholdsAndSlices) {
  Random random(3);
  const Model model =
      RandomTrees(random, {.features = 3, .trees = 8, .depth = 12, .outputs = 2, .grid = 900});
  const auto plan = Must(Plan::Compile(model));
  ASSERT_GT(plan->binning.cuts.size(), 4u * kCutsPerSlot);
  ASSERT_GT(plan->slices.size(), 3u);
  const auto engine = Load(model);
  ExpectAgreement(*engine, model, RandomRows(random, model, 9, 900));
  ExpectAgreement(*engine, model, RandomRows(random, model, 500, 900), Task::kPredict);
}

TEST_P(EngineSuite, AFewRowsThroughManyGroupsOfManySlices) {
  for (const int outputs : {1, 3}) {
    Random random(outputs);
    const Model model =
        RandomTrees(random, {.features = 9, .trees = 150, .depth = 9, .outputs = outputs});
    const auto plan = Must(Plan::Compile(model));
    const size_t groups = cpu::Levels::Of(*plan).groups.size();
    ASSERT_GT(groups, 1u);
    ASSERT_GT(plan->slices.size(), groups);
    ExpectAgreement(*Load(model), model, RandomRows(random, model, 2));
  }
}

TEST_P(EngineSuite, TheBaselineIsTheExpectedMargin) {
  Random random(4);
  const Model model = RandomTrees(random, {.features = 5, .trees = 20, .outputs = 3});
  const std::vector<bool> nothing_known(model.program.players().size());
  EXPECT_THAT(Must(Plan::Compile(model))->baseline,
              Pointwise(DoubleNear(1e-12),
                        reference::ExpectedMargins(model, std::vector<double>(5), nothing_known)));
}

TEST_P(EngineSuite, ATinyCoverOnEitherSideStillCounts) {
  for (const Tree& tree : {Stump(0, 1, 1e-9, 0, 1e9), Stump(9, 1e-9, 1, 1e9, 0)}) {
    const Model model = ModelOf({.features = 1, .intercepts = {0}, .trees = {tree}});
    const std::vector<double> row = {tree.values[0] == 0 ? -1.0 : 10.0};
    EXPECT_THAT(Must(Load(model)->Run({Task::kExplain}, RowsOf(row, 1))).contributions.span(),
                ElementsAre(FloatNear(-1, 1e-6)));
  }
}

TEST_P(EngineSuite, MergedPartsGetTheirOwnAnswers) {
  Random random(5);
  const Model model = RandomTrees(random, {.features = 5, .trees = 9, .outputs = 2});
  const auto engine = Load(model);
  std::vector<Rows> requests;
  std::vector<Results> answers;
  std::vector<Part> parts;
  for (const int count : {1, 40, 0, 3, 70, 1}) {
    requests.push_back(RandomRows(random, model, count));
    answers.emplace_back(engine->shape(), Task::kExplain, count);
  }
  parts.reserve(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    parts.push_back({&requests[i], 0, requests[i].count, &answers[i]});
  }
  Must(engine->Run({Task::kExplain}, parts));
  for (size_t i = 0; i < requests.size(); ++i) {
    const Results alone = Must(engine->Run({Task::kExplain}, requests[i]));
    ExpectSame(answers[i], alone, model.forest.scale());
    EXPECT_EQ(answers[i].counts, alone.counts);
  }
}

TEST_P(EngineSuite, ABaseMarginReplacesTheInterceptAlone) {
  const Tree lone{.nodes = {{}}, .values = {10}};
  const Model model = ModelOf({.features = 1,
                               .intercepts = {100},
                               .trees = {Stump(0, 1, 1, 2, 3), lone},
                               .link = {Link::Kind::kSignedSquare}});
  std::vector<double> base(150);
  std::iota(base.begin(), base.end(), 0);
  Rows rows = RowsOf(std::vector(base.size(), 1.0), 1);
  rows.extras.base_margins = {.values = reinterpret_cast<const char*>(base.data())};
  const Results results = Must(Load(model)->Run({Task::kExplain}, rows));
  EXPECT_EQ(results.margins.span()[149], 149 + 3 + 10);
  EXPECT_EQ(results.predictions.span()[1], 14 * 14);
  ExpectAgreement(*Load(model), model, rows);
}

TEST_P(EngineSuite, ABaseMarginCanAddToTheIntercept) {
  const Model model = ModelOf({.features = 1,
                               .intercepts = {100},
                               .trees = {Stump(0, 1, 1, 2, 3)},
                               .adds_base_margins = true});
  const double base = 7;
  Rows rows = RowsOf(std::vector{1.0}, 1);
  rows.extras.base_margins = {.values = reinterpret_cast<const char*>(&base)};
  EXPECT_THAT(Must(Load(model)->Run({Task::kPredict}, rows)).margins.span(), ElementsAre(110));
  ExpectAgreement(*Load(model), model, rows);
}

TEST_P(EngineSuite, Float32FeaturesOnAndBesideExtremeThresholds) {
  ForestSpec spec{.features = 1, .intercepts = {0}, .reading = {.float32 = true}};
  std::vector<double> values = {kMissing};
  for (const double size : {0.0, 1e-300, 0x1p-149, 0.1, 1.0, 0x1.fffffep127, 1e300, HUGE_VAL}) {
    for (const double threshold : {size, -size}) {
      const auto nearest = static_cast<float>(RoundToFloat32(threshold));
      values.insert(values.end(), {threshold, std::nextafter(nearest, -INFINITY),
                                   std::nextafter(nearest, INFINITY)});
      for (const Node::Test test : {Node::Test::kLess, Node::Test::kLessOrEqual}) {
        spec.trees.push_back(Stump(threshold, 1, 1, 0, std::ssize(spec.trees) + 1));
        spec.trees.back().nodes[0].test = test;
      }
    }
  }
  const Model model = ModelOf(std::move(spec));
  ExpectAgreement(*Load(model), model, RowsOf(values, 1), Task::kPredict);
}

TEST_P(EngineSuite, AnInfinityFaultsOnlyItsOwnRow) {
  const Model model = ModelOf({.features = 1,
                               .intercepts = {0},
                               .trees = {Stump(0, 1, 1, 2, 3)},
                               .reading = {.float32 = true, .finite = true}});
  const Rows rows = RowsOf(std::vector{3.4028235e38, 3.4028236e38, -HUGE_VAL, kMissing}, 1);
  const Fault infinite = MakeFault(0, Problem::kInfinite);
  EXPECT_THAT(Must(Load(model)->Run({Task::kPredict}, rows)).faults,
              ElementsAre(kNoFault, infinite, infinite, kNoFault));
  ExpectAgreement(*Load(model), model, rows);
}

TEST_P(EngineSuite, TreesOfDifferentLibrariesEachReadAFeatureInTheirOwnWay) {
  Tree narrow = Stump(0, 1, 1, 2, 3);
  narrow.reading = {.float32 = true};
  const Model model =
      ModelOf({.features = 1, .intercepts = {0}, .trees = {narrow, Stump(0, 1, 1, 20, 30)}});
  const Rows rows = RowsOf(std::vector{-1.0, -1e-300, 0.0}, 1);
  EXPECT_THAT(Must(Load(model)->Run({Task::kPredict}, rows)).margins.span(),
              ElementsAre(22, 23, 33));
  ExpectAgreement(*Load(model), model, rows);
}

TEST_P(EngineSuite, LinearLeavesFallBackWhenAFeatureIsMissing) {
  Tree split = Stump(0, 1, 1, 2, 3);
  split.linear = {{10, {{1, 0.5}}}, {20, {}}};
  const Tree lone{.nodes = {{}}, .values = {100}, .linear = {{200, {{1, 1}}}}};
  const Model model = ModelOf({.features = 2, .intercepts = {0}, .trees = {split, lone}});
  const Rows rows = RowsOf(std::vector<double>{-1, 4, -1, kMissing, 1, 4}, 2);
  EXPECT_THAT(Must(Load(model)->Run({Task::kPredict}, rows)).margins.span(),
              ElementsAre(216, 102, 224));
  ExpectAgreement(*Load(model), model, rows, Task::kPredict);
}

TEST_P(EngineSuite, TheSelfCheckTellsModelsApart) {
  ForestSpec spec{.features = 1, .intercepts = {0}, .trees = {Stump(0.25, 1, 1, 2, 3)}};
  const Model model = ModelOf(spec);
  const auto plan = Must(Plan::Compile(model));
  const Rows probes = ProbeRows(*plan, 32);
  EXPECT_EQ(CheckAgreement(*plan, *Load(model), *reference::MakeEngine(model), probes),
            absl::OkStatus());
  spec.trees[0].nodes[0].threshold = 0.2501;
  EXPECT_REFUSED(CheckAgreement(*plan, *Load(ModelOf(spec)), *Load(model), probes),
                 "margin 1 is 2 and should be 3");
}

}  // namespace
}  // namespace understory
