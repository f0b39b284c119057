// Rows that lie on the GPU already, and answers that stay there.

#include "kernels/testing/engine_suite.h"
#include "kernels/testing/random_models.h"
#include "models/batch/loan.h"

namespace understory {
namespace {

TEST_P(EngineSuite, ReadsLentCellsAndKeepsAnswersWhereTheyLie) {
  const GpuMemory* gpu = device().memory;
  if (gpu == nullptr) GTEST_SKIP() << "only a GPU has memory of its own";
  constexpr int kRows = 100;
  constexpr int kColumns = 5;
  Random random(3);
  const Model model = RandomTrees(random, {.features = kColumns, .trees = 8});
  std::vector<double> values = RandomValues(random, kRows * kColumns);
  std::fill_n(values.begin(), kColumns, 0.5);
  const Results expected = Must(Load(model)->Run({Task::kExplain}, RowsOf(values, kColumns)));

  const std::shared_ptr<char> cells = Must(gpu->Allocate(values.size() * 8));
  Must(gpu->Copy(cells.get(), values.data(), values.size() * 8));
  Loan loan(*gpu);
  Rows rows = RowsOf(values, kColumns);
  Must(loan.Add(rows.sources[0], {.values = {cells.get(), kColumns * 8, 8}}, kRows));
  rows.sources[0] = Must(loan.Find(std::string(16, '\0'), kRows, kColumns));
  EXPECT_TRUE(Must(gpu->IsFinite(rows.sources[0], 1)));
  EXPECT_FALSE(Must(gpu->IsFinite(rows.sources[0], kRows)));

  const std::shared_ptr<char> answers = Must(gpu->Allocate(kRows * (8 + 8 + 4 * kColumns)));
  auto* margins = reinterpret_cast<double*>(answers.get());
  const KeptAnswers kept{.margins = margins,
                         .predictions = margins + kRows,
                         .contributions = reinterpret_cast<float*>(margins + 2 * kRows)};
  const auto engine = Load(model);
  Results results(engine->shape(), Task::kExplain, kRows, kept);
  const Part part{&rows, 0, kRows, &results};
  Must(engine->Run({Task::kExplain}, {&part, 1}));
  std::vector<float> contributions(expected.contributions.span().size());
  Must(gpu->Copy(contributions.data(), kept.contributions, contributions.size() * 4));
  EXPECT_THAT(contributions, ::testing::ElementsAreArray(expected.contributions.span()));
}

}  // namespace
}  // namespace understory
