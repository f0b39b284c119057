// The scorer as a caller in the same process uses it: with no request, and no gRPC.

#include "server/scoring/scorer.h"

#include <future>

#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "kernels/emulator/emulator.h"
#include "models/base/scratch_folder.h"
#include "models/base/status.h"
#include "models/base/testing.h"
#include "models/batch/bind.h"
#include "models/batch/builder.h"
#include "models/batch/row_error.h"
#include "server/scoring/scored_rows.h"

namespace understory {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::IsEmpty;

// Two stumps. A debt above 5 adds 2 to the margin, an age above 30 takes 1 from it, and the other
// sides do the opposite. Each leaf holds half of the rows, so those are also the contributions.
constexpr std::string_view kModel =
    "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nmax_feature_idx=1\n"
    "objective=binary sigmoid:1\nfeature_names=debt age\nfeature_infos=none none\n\n"
    "Tree=0\nnum_leaves=2\nnum_cat=0\nsplit_feature=0\nthreshold=5\ndecision_type=2\n"
    "left_child=-1\nright_child=-2\nleaf_value=-2 2\nleaf_count=5 5\ninternal_count=10\n\n"
    "Tree=1\nnum_leaves=2\nnum_cat=0\nsplit_feature=1\nthreshold=30\ndecision_type=2\n"
    "left_child=-1\nright_child=-2\nleaf_value=1 -1\nleaf_count=5 5\ninternal_count=10\n\n"
    "end of trees\n";

constexpr std::string_view kServing = R"({
  "format_version": 1, "classes": ["repaid", "late"],
  "output": {"calibrators": [{"sigmoid": {"a": -0.5, "b": 0}}], "calibrator_input": "INPUT_MARGIN"},
  "rules": {"age": {"min": 18, "out_of_range": "POLICY_REJECT"}},
  "groupings": {"all": {"groups": [{"name": "both", "columns": ["debt", "age"]}]}},
  "reasons": {"wording": {"debt": {"code": "R1", "text": "Too much debt"}}}})";

struct RowCounter final : Observer {
  void Observe(const ScoredRows& scored) override { rows += scored.count(); }
  std::atomic<int64_t> rows = 0;
};

class ScorerTest : public ::testing::Test {
 protected:
  ~ScorerTest() override { emulator::FailCall(-1); }

  void Open(bool with_gpu) {
    scorer_ = nullptr;
    Devices::Options options{.cpu = cpu::OpenDevice(), .gpu_min_rows = 1};
    if (with_gpu) options.gpu = Must(cuda::OpenDevice({.streams = 1, .most_rows = 64}));
    options.on_gpu_failure = [this](const absl::Status& failure, std::string_view model) {
      failures_.push_back(absl::StrCat(model, " ", absl::StatusCodeToString(failure.code())));
    };
    devices_.emplace(std::move(options));
  }

  void Load() {
    const ScratchFolder folder;
    folder.Write("model.txt", std::string(kModel));
    folder.Write("serving.json", std::string(kServing));
    Bundle bundle = Must(ReadBundle(folder.path()));
    scorer_ = Must(Scorer::Create(bundle, "credit", "here", {*devices_}));
  }

  Query Ask(const std::vector<double>& debts, const std::vector<double>& ages) {
    batch_.Clear();
    AddColumn(batch_, "debt", debts);
    AddColumn(batch_, "age", ages);
    return {.rows = Must(Bind(scorer_->schema(), batch_))};
  }

  std::vector<std::string> failures_;
  std::optional<Devices> devices_;
  std::unique_ptr<Scorer> scorer_;
  v1::Batch batch_;
};

TEST_F(ScorerTest, GivesCalibratedExplainedRowsAndTheirReasons) {
  Open(false);
  Load();
  Query query = Ask({9, 1}, {20, 25});
  const v1::ReasonOptions reasons;
  query.explain = Must(scorer_->Resolve({}, nullptr, &reasons));
  const ScoredRows scored = Must(scorer_->Score(query));

  EXPECT_THAT(scored.Margins(0), ElementsAre(3));
  EXPECT_THAT(scored.Predictions(0), ElementsAre(DoubleNear(1 / (1 + std::exp(-1.5)), 1e-12)));
  EXPECT_THAT(scored.classes, ElementsAre(1, 0));
  EXPECT_THAT(scored.Baselines(1), ElementsAre(0));
  EXPECT_THAT(scored.Contributions(1, 0), ElementsAre(FloatNear(-2, 1e-6), FloatNear(1, 1e-6)));

  const RowReasons& late = scored.reasons[0];
  EXPECT_EQ(late.outcome, "late");
  ASSERT_EQ(late.reasons.size(), 2u);
  EXPECT_EQ(late.reasons[0].wording->code(), "R1");
  EXPECT_EQ(late.reasons[1].contributor->name, "age");
  EXPECT_EQ(CellAsSent(query, 0, late.reasons[1].contributor->columns[0]).number_value(), 20);
  const RowReasons& repaid = scored.reasons[1];
  EXPECT_EQ(repaid.outcome, "repaid");
  ASSERT_EQ(repaid.reasons.size(), 1u);
  EXPECT_NEAR(repaid.reasons[0].contribution, 2, 1e-6);
}

TEST_F(ScorerTest, RanksAndTotalsLeaveOutRejectedRows) {
  Open(false);
  Load();
  Query query = Ask({1, 9, 9}, {40, 7, 20});
  query.keep_going = true;
  query.rows.extras.sequence_starts = {0};
  query.groups = {.ranks = true, .totals = GroupOptions::Level::kSequence};
  const ScoredRows scored = Must(scorer_->Score(query));
  EXPECT_THAT(scored.groups.ranks, ElementsAre(2, 0, 1));
  EXPECT_THAT(scored.groups.weights, ElementsAre(2));
  EXPECT_THAT(scored.groups.margins, ElementsAre(0));
  EXPECT_TRUE(std::isnan(scored.Predictions(1)[0]));
  ASSERT_EQ(scored.rejections.size(), 1u);
  EXPECT_EQ(scored.rejections[0].column, "age");
}

TEST_F(ScorerTest, AnErrorHasItsRowColumnAndKindAsData) {
  Open(false);
  Load();
  Query query = Ask({1, 9}, {40, 7.25});
  query.first_row = 100;
  const absl::Status status = At(scorer_->Score(query).status(), "outer");
  EXPECT_REFUSED(status, "outer: row 102, column \"age\": 7.25 is outside");
  const auto [kind, row, column] = RowError::Of(status);
  EXPECT_EQ(kind, "OUT_OF_RANGE");
  EXPECT_EQ(row, 101);
  EXPECT_EQ(column, "age");
  EXPECT_THAT(WithoutValues(status),
              ::testing::StartsWith("outer: row 102, column \"age\" is wrong (OUT_OF_RANGE)"));
}

TEST_F(ScorerTest, ObserversSeeAnswersButNotTrials) {
  Open(false);
  Load();
  RowCounter counter;
  scorer_->AddObserver(counter);
  Query query = Ask({1, 9, 9}, {40, 20, 20});
  Must(scorer_->Accept(query));
  std::promise<double> margin;
  scorer_->Start(query, {.first = 1, .count = 2}, [&](absl::StatusOr<ScoredRows> scored) {
    margin.set_value(scored.ok() ? scored->Margins(0)[0] : 0);
  });
  EXPECT_EQ(margin.get_future().get(), 3);
  query.observed = false;
  Must(scorer_->Score(query));
  EXPECT_EQ(counter.rows, 2);
}

TEST_F(ScorerTest, EveryFailureOfTheGpuAtLoadIsReportedOnceAndLeavesTheCpu) {
  int of_groupings = 0;
  for (int call = 0;; ++call) {
    Open(true);
    failures_.clear();
    emulator::FailCall(call);
    Load();
    if (emulator::FailureIsPending()) break;
    EXPECT_THAT(failures_, ElementsAre(::testing::StartsWith("credit "))) << call;
    const absl::Status& failure = scorer_->model().gpu_failure;
    EXPECT_FALSE(failure.ok());
    of_groupings += failure.message().starts_with("grouping \"all\"");
    Query query = Ask({9}, {20});
    EXPECT_THAT(Must(scorer_->Score(query)).Margins(0), ElementsAre(3));
  }
  EXPECT_GT(of_groupings, 5);
  EXPECT_THAT(failures_, IsEmpty());
}

TEST(Devices, TheGpuRacesAllTheThreadsThatWouldShareABatch) {
  const Devices devices({.cpu = cpu::OpenDevice(), .threads = 8});
  EXPECT_EQ(devices.ThreadsFor(1), 1);
  EXPECT_EQ(devices.ThreadsFor(256), 4);
  EXPECT_EQ(devices.ThreadsFor(65536), 8);
}

TEST_F(ScorerTest, APassingLackOfGpuMemoryIsNotRemembered) {
  Open(true);
  Load();
  const v1::PairOptions pairs;
  const auto prepare = [&] {
    Query query = Ask({9}, {20});
    query.explain = Must(scorer_->Resolve({}, &pairs));
    Must(scorer_->Score(query));
    return query.engines;
  };
  emulator::FailCall(0);
  const std::shared_ptr<const Engines> first = prepare();
  EXPECT_EQ(first->gpu, nullptr);
  const std::shared_ptr<const Engines> second = prepare();
  EXPECT_NE(second->gpu, nullptr);
  EXPECT_EQ(second->explainer.pairs, first->explainer.pairs);
  EXPECT_EQ(prepare(), second);
  EXPECT_THAT(failures_, ElementsAre("credit RESOURCE_EXHAUSTED"));
}

}  // namespace
}  // namespace understory
