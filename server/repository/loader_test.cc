#include "server/repository/loader.h"

#include <atomic>
#include <thread>

#include "kernels/cpu/cpu.h"
#include "models/base/scratch_folder.h"
#include "models/base/testing.h"

namespace understory {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// A LightGBM file of one leaf.
std::string Constant(int value) {
  return absl::StrCat(
      "tree\nversion=v4\nnum_class=1\nnum_tree_per_iteration=1\nmax_feature_idx=0\n",
      "objective=regression\nfeature_names=x\nfeature_infos=none\n\nTree=0\nnum_leaves=1\n",
      "num_cat=0\nleaf_value=", value, "\n\nend of trees\n");
}

class LoaderTest : public ::testing::Test {
 protected:
  void Put(const std::string& version, int value) {
    folder_.Write(version + "/model.txt", Constant(value));
  }
  void Label(const std::string& labels) {
    folder_.Write("m/labels.json",
                  absl::StrCat(R"({"format_version": 1, "labels": {)", labels, "}}"));
  }
  double Served(std::string_view model) const {
    return Must(repository_.Pin(model))->scorer().model().plan().constants[0];
  }
  std::vector<std::string> Events() { return std::exchange(events_, {}); }

  void Report(const LoadEvent& event) {
    constexpr const char* kKinds[] = {"loaded ", "failed ", "unloaded ", "labelled "};
    const std::string what = event.label.empty()
                                 ? absl::StrCat(" ", event.version)
                                 : absl::StrCat(":", event.label, " ", event.target);
    events_.push_back(absl::StrCat(kKinds[static_cast<int>(event.kind)], event.name, what));
  }

  ScratchFolder folder_;
  Devices devices_{{.cpu = cpu::OpenDevice()}};
  Resources resources_{devices_, std::make_shared<Budget>(1 << 20, "raise it")};
  Repository repository_;
  std::vector<std::string> events_;
  Loader loader_{{folder_.path()}, repository_, {resources_, 0, [this](const LoadEvent& event) {
                                                   Report(event);
                                                 }}};
};

TEST_F(LoaderTest, PollingActsOnlyOnWhatHasSettled) {
  Put("m/1", 10);
  Must(loader_.Reload());
  Put("m/2", 20);
  Must(loader_.Poll());
  folder_.Write("m/2/serving.json", R"({"format_version": 1})");
  Must(loader_.Poll());
  EXPECT_EQ(Served("m"), 10);
  Must(loader_.Poll());
  EXPECT_EQ(Served("m"), 20);
  EXPECT_EQ(Served("m:1"), 10);
  fs::remove_all(folder_.path() / "m/2");
  Must(loader_.Poll());
  EXPECT_EQ(Served("m"), 20);
  Must(loader_.Poll());
  EXPECT_EQ(Served("m"), 10);
  EXPECT_THAT(Events(), ElementsAre("loaded m 1", "loaded m 2", "unloaded m 2"));
}

TEST_F(LoaderTest, EveryPrefixOfAFileChangesNothingAndIsTriedOnce) {
  Put("m/1", 10);
  Must(loader_.Reload());
  const std::string whole = Constant(2345);
  for (size_t size = 0; size < whole.find("end of trees"); ++size) {
    Events();
    folder_.Write("m/1/model.txt", whole.substr(0, size));
    Must(loader_.Reload());
    Must(loader_.Reload());
    ASSERT_EQ(Served("m"), 10) << size;
    ASSERT_THAT(Events(), ElementsAre("failed m 1"));
  }
  EXPECT_TRUE(repository_.Statuses()[0].serving());
  EXPECT_THAT(repository_.Statuses()[0].error(), HasSubstr("m/1/model.txt"));
  Put("m/1", 2345);
  Must(loader_.Reload());
  EXPECT_EQ(Served("m"), 2345);
  EXPECT_THAT(repository_.Statuses()[0].error(), IsEmpty());
}

TEST_F(LoaderTest, TheLastGoodVersionOutlivesItsFolderWhileItsSuccessorIsBroken) {
  Put("m/1", 10);
  Must(loader_.Reload());
  fs::remove_all(folder_.path() / "m/1");
  folder_.Write("m/2/model.txt", "broken");
  Must(loader_.Reload());
  EXPECT_EQ(Served("m"), 10);
  Put("m/2", 20);
  Must(loader_.Reload());
  EXPECT_REFUSED(repository_.Pin("m:1"), "NOT_FOUND");
  fs::remove_all(folder_.path() / "m");
  Put("other/1", 30);
  Must(loader_.Reload());
  EXPECT_REFUSED(repository_.Pin("m"), "NOT_FOUND");
  EXPECT_EQ(resources_.memory->used(), Must(repository_.Pin("other"))->resident_bytes());
}

TEST_F(LoaderTest, AFolderThatTurnsUpEmptyDropsNoModel) {
  for (const std::string name : {"a", "b", "c"}) Put(name + "/1", 10);
  Must(loader_.Reload());
  fs::remove_all(folder_.path() / "a/1");
  fs::remove_all(folder_.path() / "b");
  fs::create_symlink("nowhere", folder_.path() / "b");
  Must(loader_.Reload());
  for (const char* name : {"a", "b"}) EXPECT_NE(repository_.Statuses(name)[0].error(), "");
  for (const char* name : {"a", "b", "c"}) fs::remove_all(folder_.path() / name);
  fs::create_directory(folder_.path() / "lost+found");
  EXPECT_REFUSED(loader_.Reload(), "holds no version of any model");
  for (const char* name : {"a", "b", "c"}) EXPECT_EQ(Served(name), 10);
}

TEST_F(LoaderTest, DefaultAndLabelledVersionsLoadBeforeAnyThatIsSuperseded) {
  for (const int version : {1, 2, 3, 4}) Put(absl::StrCat("m/", version), version);
  Label(R"("stable": 2)");
  Put("z/1", 1);
  folder_.Write("z/2/model.txt", "broken");
  Must(loader_.Reload());
  EXPECT_THAT(Events(), ElementsAre("loaded m 4", "loaded m 2", "labelled m:stable version 2",
                                    "failed z 2", "loaded z 1", "loaded m 3", "loaded m 1"));
}

TEST_F(LoaderTest, AFolderThatLooksLikeAVersionIsReported) {
  for (const char* name : {"m/1", "m/202612291330", "m/v2", "m/new", "m/.3"}) Put(name, 10);
  folder_.Write("m/configs/a.pbtxt", "");
  fs::create_directory_symlink("1", folder_.path() / "m/latest");
  EXPECT_REFUSED(loader_.Load("m"), R"(not served: "202612291330", "new", "v2"; name)");
  Must(loader_.Load("m:1"));
}

TEST_F(LoaderTest, ALabelMovesOnlyToAVersionThatIsServed) {
  Put("m/1", 10);
  Label(R"("stable": 1)");
  Must(loader_.Reload());
  Label(R"("stable": 2, "old": 1)");
  Must(loader_.Reload());
  EXPECT_EQ(Served("m:stable"), 10);
  EXPECT_THAT(repository_.Statuses()[0].error(), HasSubstr("\"stable\" cannot move to version 2"));
  Put("m/2", 20);
  fs::remove_all(folder_.path() / "m/1");
  Must(loader_.Reload());
  EXPECT_EQ(Served("m:stable"), 20);
  EXPECT_EQ(Served("m:old"), 10);
  folder_.Write("m/labels.json", "{");
  Must(loader_.Reload());
  EXPECT_EQ(Served("m:stable"), 20);
  EXPECT_REFUSED(loader_.Unload("m:2"), "label \"stable\" stands for version 2");
  Label("");
  Must(loader_.Reload());
  EXPECT_REFUSED(repository_.Pin("m:old"), "has no version or label \"old\"");
  EXPECT_EQ(repository_.Statuses().size(), 1u);
}

TEST_F(LoaderTest, WhatWasUnloadedStaysSoUntilItIsLoaded) {
  Put("m/1", 10);
  Put("m/2", 20);
  Must(loader_.Reload());
  const auto pinned = Must(repository_.Pin("m:2"));
  Must(loader_.Unload("m:2"));
  Must(loader_.Reload());
  EXPECT_EQ(Served("m"), 10);
  Must(loader_.Unload("m"));
  Put("m/3", 30);
  Must(loader_.Reload());
  EXPECT_REFUSED(repository_.Pin("m"), "was unloaded");
  EXPECT_EQ(resources_.memory->used(), pinned->resident_bytes());
  Must(loader_.Load("m:1"));
  EXPECT_EQ(Served("m"), 10);
  Must(loader_.Load("m"));
  EXPECT_EQ(Served("m"), 30);
}

TEST_F(LoaderTest, AnUnloadOutlastsTheFoldersAbsence) {
  Put("m/1", 10);
  Must(loader_.Reload());
  Must(loader_.Unload("m"));
  fs::remove_all(folder_.path() / "m");
  Must(loader_.Reload());
  Put("m/1", 10);
  Must(loader_.Reload());
  EXPECT_REFUSED(repository_.Pin("m"), "NOT_FOUND");
}

TEST_F(LoaderTest, AVersionThatDoesNotFitIsTriedAgainWhenMemoryIsFreed) {
  Reservation taken(resources_.memory);
  Must(taken.Resize((1 << 20) - 1000));
  Put("m/1", 10);
  EXPECT_REFUSED(loader_.Load("m"), "RESOURCE_EXHAUSTED");
  EXPECT_EQ(resources_.memory->used(), taken.bytes());
  Must(loader_.Poll());
  Must(taken.Resize(0));
  Must(loader_.Poll());
  EXPECT_THAT(Events(), ElementsAre("failed m 1", "loaded m 1"));
}

TEST_F(LoaderTest, AVersionMovesToTheGpuWhenMemoryThereIsFreed) {
  const auto gpu_memory = std::make_shared<Budget>(100, "raise it");
  Reservation taken(gpu_memory);
  Must(taken.Resize(100));
  int tries = 0;
  Device gpu = cpu::OpenDevice();
  gpu.load = [&, load = gpu.load](const auto& plan) -> absl::StatusOr<std::unique_ptr<Engine>> {
    ++tries;
    if (gpu_memory->left() < 50) return absl::ResourceExhaustedError("full");
    return load(plan);
  };
  Devices devices(
      {.cpu = cpu::OpenDevice(), .gpu = gpu, .gpu_min_rows = 1, .gpu_memory = gpu_memory});
  Loader loader({folder_.path()}, repository_, {{devices}});
  Put("m/1", 10);
  Must(loader.Reload());
  const auto on_cpu = Must(repository_.Pin("m"));
  EXPECT_REFUSED(on_cpu->gpu_failure(), "full");
  Must(taken.Resize(90));  // That is not enough, so it is tried once, and nothing changes.
  for (int poll = 0; poll < 3; ++poll) Must(loader.Poll());
  EXPECT_EQ(Must(repository_.Pin("m")), on_cpu);
  EXPECT_EQ(tries, 2);
  Must(taken.Resize(0));
  Must(loader.Poll());
  EXPECT_EQ(Must(repository_.Pin("m"))->gpu_failure(), absl::OkStatus());
}

TEST_F(LoaderTest, AFolderThatCannotBeListedChangesNothing) {
  Put("m/1", 10);
  Must(loader_.Reload());
  fs::remove_all(folder_.path());
  EXPECT_REFUSED(loader_.Reload(), "No such file");
  EXPECT_EQ(Served("m"), 10);
}

TEST_F(LoaderTest, ReadersAlwaysFindAWholeVersionDuringSwaps) {
  Put("m/1", 1);
  Must(loader_.Reload());
  std::vector<std::jthread> threads;
  threads.reserve(2);
  for (int i = 0; i < 2; ++i) {
    threads.emplace_back([&](const std::stop_token& stop) {
      for (uint32_t last = 0; !stop.stop_requested(); std::this_thread::yield()) {
        const auto model = Must(repository_.Pin("m"));
        EXPECT_EQ(model->scorer().model().plan().constants[0], model->id().version());
        EXPECT_LE(std::exchange(last, model->id().version()), model->id().version());
      }
    });
  }
  threads.emplace_back([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::yield()) Must(loader_.Poll());
  });
  for (int version = 2; version <= 100; ++version) {
    Put("m/.new", version);
    fs::rename(folder_.path() / "m/.new", folder_.path() / absl::StrCat("m/", version));
    Must(loader_.Load("m"));
    fs::rename(folder_.path() / absl::StrCat("m/", version - 1),
               folder_.path() / absl::StrCat("m/.", version));
  }
  threads.clear();
  Must(loader_.Reload());
  EXPECT_EQ(resources_.memory->used(), Must(repository_.Pin("m:100"))->resident_bytes());
}

}  // namespace
}  // namespace understory
