#include "server/scheduler/scheduler.h"

#include <latch>
#include <list>

#include "kernels/cpu/cpu.h"
#include "kernels/plan/plan.h"
#include "kernels/testing/random_models.h"
#include "models/base/testing.h"

namespace understory {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

// Notes the sizes of the parts in each pass. Meant for one thread.
class RecordingEngine final : public Engine {
 public:
  absl::StatusOr<std::unique_ptr<Engine>> With(const Explainer& /*explainer*/) const override {
    return std::make_unique<RecordingEngine>();
  }
  Shape shape() const override { return {}; }
  int64_t Capacity(Work /*work*/) const override { return 100; }
  int64_t WorkingBytes(Work /*work*/) const override { return working_bytes; }

  int64_t working_bytes = 0;
  mutable std::vector<std::vector<int64_t>> passes;
  std::function<absl::Status()> on_score = absl::OkStatus;

 private:
  absl::Status WithStages(Work /*work*/, int64_t /*rows*/,
                          absl::FunctionRef<absl::Status(Stages&)> use) const override {
    struct Recorder final : Stages {
      explicit Recorder(const RecordingEngine& owner) : engine(owner) {}
      absl::Status Encode(std::span<const Part> parts) override {
        engine.passes.emplace_back();
        for (const Part& part : parts) engine.passes.back().push_back(part.count);
        return absl::OkStatus();
      }
      absl::Status Score(Pause pause) override {
        absl::Status status = engine.on_score();
        return pause() ? status : Interrupted();
      }
      absl::Status Finish(std::span<const Part> /*parts*/) override { return absl::OkStatus(); }
      const RecordingEngine& engine;
    } recorder(*this);
    return use(recorder);
  }
};

class OneThread : public ::testing::Test {
 protected:
  // Queues the jobs while the thread is busy, and then lets it run them all.
  std::vector<absl::StatusCode> RunQueued(const std::vector<int64_t>& sizes) {
    std::vector<absl::StatusCode> codes(sizes.size(), absl::StatusCode::kUnknown);
    std::latch busy(1);
    std::latch queued(1);
    {
      Scheduler scheduler(1);
      scheduler.Submit({.engine = &engine_, .done = [&](const absl::Status&) {
                          busy.count_down();
                          queued.wait();
                        }});
      busy.wait();
      for (size_t i = 0; i < sizes.size(); ++i) {
        scheduler.Submit(
            {.engine = &engine_,
             .part = {.count = sizes[i]},
             .turn_rows = 10,
             .cancelled = i == 0 ? &cancel_first_ : nullptr,
             .done = [&codes, i](const absl::Status& status) { codes[i] = status.code(); }});
      }
      queued.count_down();
    }
    return codes;
  }

  RecordingEngine engine_;
  std::atomic<bool> cancel_first_ = false;
};

using Sizes = std::vector<int64_t>;
using enum absl::StatusCode;

TEST_F(OneThread, ASmallJobWaitsForOneTurnOfALargeOne) {
  EXPECT_THAT(RunQueued({30, 1}), ElementsAre(kOk, kOk));
  EXPECT_THAT(engine_.passes, ElementsAre(Sizes{10}, Sizes{1}, Sizes{10}, Sizes{10}));
}

TEST_F(OneThread, WaitingJobsMergeUpToATurn) {
  RunQueued({1, 2, 3, 5, 1});
  EXPECT_THAT(engine_.passes, ElementsAre(Sizes{1, 2, 3}, Sizes{5, 1}));
}

TEST_F(OneThread, CancellingStopsAJobBetweenTurns) {
  engine_.on_score = [&] {
    cancel_first_ = true;
    return absl::OkStatus();
  };
  EXPECT_THAT(RunQueued({50, 10}), ElementsAre(kCancelled, kOk));
  EXPECT_THAT(engine_.passes, ElementsAre(Sizes{10}, Sizes{10}));
}

TEST_F(OneThread, AFailedTurnEndsOnlyItsOwnJob) {
  engine_.on_score = [&] {
    return engine_.passes.size() == 1 ? absl::InternalError("") : absl::OkStatus();
  };
  EXPECT_THAT(RunQueued({50, 10}), ElementsAre(kInternal, kOk));
  EXPECT_EQ(engine_.passes.size(), 2u);
}

TEST(Scheduler, AQuickJobRunsInThePauseOfASlowOne) {
  RecordingEngine slow;
  const RecordingEngine quick;
  std::vector<std::string> ended;
  const auto note = [&](const char* name) {
    return [&ended, name](const absl::Status&) { ended.emplace_back(name); };
  };
  {
    Scheduler scheduler(1);
    slow.on_score = [&] {
      scheduler.Submit(
          {.engine = &quick, .part = {.count = 1}, .quick = true, .done = note("quick")});
      return absl::OkStatus();
    };
    scheduler.Submit({.engine = &slow, .part = {.count = 1}, .done = note("slow")});
  }
  EXPECT_THAT(ended, ElementsAre("quick", "slow"));
}

TEST_F(OneThread, CancellingStopsAJobWithinItsOnlyTurn) {
  engine_.on_score = [&] {
    cancel_first_ = true;
    return absl::OkStatus();
  };
  EXPECT_THAT(RunQueued({10}), ElementsAre(kCancelled));
}

TEST_F(OneThread, AJobThatWasMergedWithACancelledOneGoesOn) {
  engine_.on_score = [&] {
    cancel_first_ = true;
    return absl::OkStatus();
  };
  EXPECT_EQ(RunQueued({2, 3})[1], kOk);
}

// The engine's record of passes has no lock, so ThreadSanitizer checks this too.
TEST(Scheduler, JobsRunOnAsManyThreadsAsTheirWorkingMemoryAllows) {
  const auto budget = std::make_shared<Budget>(5 * kKeptWorkingBytes, "raise it");
  RecordingEngine engines[3];
  absl::Status outcomes[3];
  std::atomic<int> running = 0;
  {
    Scheduler scheduler(4, {.working_memory = budget});
    for (int i = 0; i < 3; ++i) {
      engines[i].working_bytes = std::array{3, 5, 6}[i] * kKeptWorkingBytes;
      engines[i].on_score = [&, i] {
        EXPECT_EQ(++running, 1);
        EXPECT_GE(budget->used(), engines[i].working_bytes);
        std::this_thread::yield();
        --running;
        return absl::OkStatus();
      };
      scheduler.Submit({.engine = &engines[i],
                        .part = {.count = 200},
                        .done = [&, i](const absl::Status& status) { outcomes[i] = status; }});
    }
  }
  EXPECT_EQ(engines[0].passes.size() + engines[1].passes.size(), 400u);
  EXPECT_REFUSED(outcomes[2], "RESOURCE_EXHAUSTED");
  EXPECT_EQ(budget->used(), 0);
}

TEST(Scheduler, ManyThreadsGiveEachJobItsOwnAnswers) {
  Random random(1);
  const Model model = RandomTrees(random, {.features = 6, .trees = 10, .outputs = 2});
  const auto engine = Must(cpu::OpenDevice().load(Must(Plan::Compile(model))));
  const Work work{.task = Task::kExplain, .reproducible = true};
  std::list<std::pair<Rows, Results>> calls;
  {
    Scheduler scheduler(4);
    for (int i = 0; i < 200; ++i) {
      const int count = random.OneIn(10) ? 500 : random.Below(5);
      auto& [rows, results] = calls.emplace_back(RandomRows(random, model, count),
                                                 Results(engine->shape(), work.task, count));
      scheduler.Submit(
          {.engine = engine.get(),
           .work = work,
           .part = {&rows, 0, count, &results},
           .turn_rows = 64,
           .done = [](const absl::Status& status) { EXPECT_EQ(status, absl::OkStatus()); }});
    }
  }
  for (const auto& [rows, results] : calls) {
    const Results alone = Must(engine->Run(work, rows));
    EXPECT_THAT(results.contributions.span(), ElementsAreArray(alone.contributions.span()));
    EXPECT_EQ(results.counts, alone.counts);
  }
}

}  // namespace
}  // namespace understory
