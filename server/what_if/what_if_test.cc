// Curves and recourse on seeded, awkward models, against scoring every value.

#include <future>

#include "kernels/cpu/cpu.h"
#include "kernels/testing/random_models.h"
#include "models/base/testing.h"
#include "server/what_if/curves.h"
#include "server/what_if/round_numbers.h"
#include "server/what_if/search.h"

namespace understory::what_if {
namespace {

constexpr int kColumns = 4;

class WhatIfTest : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    const ModelSize size{.features = kColumns, .trees = 8, .outputs = GetParam() % 3 == 0 ? 3 : 1};
    Model model = (GetParam() % 4 == 0 ? RandomSymmetricTrees : RandomTrees)(random_, size);
    model.facts.classes = size.outputs == 1 ? std::vector<std::string>{"a", "b"}
                                            : std::vector<std::string>{"a", "b", "c"};
    Bundle bundle{std::move(model)};
    bundle.output =
        Must(OutputStage::Create({}, bundle.model.forest.link(), size.outputs, bundle.model.facts));
    scorer_ = Must(Scorer::Create(bundle, "random", "here", {devices_}));
    row_ = RandomValues(random_, kColumns);
    for (double& value : row_) value = std::abs(value) > 1e6 ? 1 : value;
    query_.rows = RowsOf(row_, kColumns);
  }

  ScoredRows Score(const std::vector<double>& rows) {
    tried_ = {.rows = RowsOf(rows, kColumns)};
    return Must(scorer_->Score(tried_));
  }

  Random random_{static_cast<uint64_t>(GetParam())};
  Devices devices_{{.cpu = cpu::OpenDevice()}};
  std::unique_ptr<Scorer> scorer_;
  std::vector<double> row_;
  Query query_, tried_;
};

TEST_P(WhatIfTest, EveryValueGetsItsStepsAnswerAndEachEdgeIsExact) {
  const VariedColumns columns = Must(ColumnsForCurves(*scorer_, {}, {}));
  const ScoredRows scored = Must(scorer_->Score(query_));
  const std::atomic<bool> cancelled = false;
  Curves curves(*scorer_, columns);
  std::promise<absl::Status> ended;
  curves.FindEach(scored, &cancelled, [&](const absl::Status& status) { ended.set_value(status); });
  Must(ended.get_future().get());
  Curves::List list;
  curves.WriteRow(scored, 0, list);

  for (int column = 0; column < kColumns; ++column) {
    const auto& steps = list[column].steps();
    ASSERT_FALSE(list[column].on_grid());
    std::vector<double> values = RandomValues(random_, 100), rows;
    std::erase_if(values, [](double value) { return std::abs(value) > kFarthest; });
    for (int i = 0; i + 1 < steps.size(); ++i) {
      values.push_back(steps[i].value().number_value());
      if (i == 0) continue;
      EXPECT_EQ(steps[i].low(), steps[i - 1].high());
      EXPECT_FALSE(std::ranges::equal(steps[i].prediction(), steps[i - 1].prediction()));
      values.insert(values.end(), {steps[i].low(), std::nextafter(steps[i].low(), -HUGE_VAL)});
    }
    for (const double value : values) {
      rows.insert(rows.end(), row_.begin(), row_.end());
      rows[rows.size() - kColumns + column] = value;
    }
    const ScoredRows expected = Score(rows);
    for (size_t i = 0; i < values.size(); ++i) {
      const auto step = std::ranges::find_if(steps, [&](const v1::Curve::Step& each) {
        if (std::isnan(values[i])) return each.value().has_null_value();
        return !each.has_high() || values[i] < each.high();
      });
      EXPECT_THAT(step->prediction(), ::testing::ElementsAreArray(expected.Predictions(i)))
          << "column " << column << " at " << values[i];
    }
  }
}

TEST_P(WhatIfTest, RecourseAndItsAlternativesAreTheCheapestOfAllValues) {
  Limits limits;
  std::vector<std::vector<double>> choices;  // A column's own value is the first.
  for (int column = 0; column < 3; ++column) {
    v1::Variation& variation = limits[absl::StrCat("f", column)];
    variation.mutable_min()->set_number_value(-1);
    variation.mutable_max()->set_number_value(2);
    variation.set_step(0.25);
    variation.set_spread(1 + column);
    variation.set_direction(static_cast<v1::Variation::Direction>(random_.Below(6) % 4 % 3));
    const double own = choices.emplace_back(1, row_[column])[0];
    for (int quarters = -4; quarters <= 8; ++quarters) {
      const double value = quarters / 4.0;
      const bool is_barred = variation.direction() == v1::Variation::DIRECTION_UP     ? value < own
                             : variation.direction() == v1::Variation::DIRECTION_DOWN ? value > own
                                                                                      : false;
      if (!is_barred && value != own) choices.back().push_back(value);
    }
  }
  std::vector<double> rows;
  for (const double a : choices[0]) {
    for (const double b : choices[1]) {
      for (const double c : choices[2]) rows.insert(rows.end(), {a, b, c, row_[3]});
    }
  }
  const ScoredRows all = Score(rows);
  const size_t wanted = (all.classes[0] + 1) % scorer_->classes().size();

  const VariedColumns columns = Must(ColumnsForRecourse(*scorer_, nullptr, {}, limits));
  const Goal goal = Must(Goal::Resolve(scorer_->model(), {.to = scorer_->classes()[wanted]}));
  Search search(*scorer_, columns, goal, query_, 0, 10);
  while (Must(search.Step())) {
  }
  const v1::Recourse best = std::move(search).Finish();
  EXPECT_TRUE(best.proven());

  std::vector<int> earlier;  // The columns of each way so far, as bits.
  for (int rank = 0;; ++rank) {
    double least = HUGE_VAL;
    for (int64_t i = 0; i < all.count(); ++i) {
      double cost = 0;
      int changed = 0;
      for (int column = 0; column < 3; ++column) {
        const double own = row_[column], value = rows[i * kColumns + column];
        if (value == own || std::isnan(value)) continue;
        cost += std::isnan(own) ? 1 : std::abs(value - own) / (1 + column);
        changed |= 1 << column;
      }
      const auto repeats = [&](int bits) { return (bits & ~changed) == 0; };
      if (all.classes[i] == wanted && std::ranges::none_of(earlier, repeats)) {
        least = std::min(least, cost);
      }
    }
    const bool exists = best.has_changes() && rank <= best.alternatives_size();
    ASSERT_EQ(exists, std::isfinite(least)) << "rank " << rank;
    if (!exists) break;
    const v1::Recourse& way = rank == 0 ? best : best.alternatives(rank - 1);
    EXPECT_NEAR(way.cost(), least, 1e-9) << "rank " << rank;
    earlier.push_back(0);
    for (const auto& [name, value] : way.changes().fields()) earlier.back() |= 1 << (name[1] - '0');
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, WhatIfTest, ::testing::Range(0, 120));

TEST(RoundNumbers, AreThoseThatTheirDigitsWouldGive) {
  EXPECT_EQ(Multiples(0.1).AtLeast(0.25), 0.3);
  EXPECT_EQ(Multiples(0.1).AtMost(0.3), 0.3);
  EXPECT_EQ(Multiples(0.05).AtLeast(-1.17), -1.15);
  EXPECT_EQ(Multiples(250).AtLeast(1001), 1250);
  EXPECT_EQ(Multiples(1.0 / 3).AtLeast(4999.9), 5000);
  EXPECT_EQ(Multiples(1.0 / 3).AtMost(0.7), 2.0 / 3);
  EXPECT_EQ(Multiples(7.0 / 365).AtLeast(6.99), 7);
  EXPECT_EQ(Roundest(29.9999991, 34.9), 30);
  EXPECT_EQ(Roundest(61.5, 1e30), 70);
  EXPECT_EQ(Roundest(1e-35, 5), 1);
  EXPECT_EQ(Roundest(-0.5012, -0.5007), -0.501);
  EXPECT_EQ(Roundest(0.1 + 0.2, 0.1 + 0.2), 0.1 + 0.2);
}

}  // namespace
}  // namespace understory::what_if
