#include "server/decisions/decision_log.h"

#include <fstream>
#include <future>

#include "absl/strings/match.h"
#include "models/base/files.h"
#include "models/base/scratch_folder.h"
#include "models/base/testing.h"
#include "server/decisions/record.h"

namespace understory {
namespace {

namespace fs = std::filesystem;

class DecisionLogTest : public ::testing::Test {
 protected:
  std::future<absl::Status> Append(DecisionLog& log, std::string_view id) {
    std::promise<absl::Status> promise;
    auto future = promise.get_future();
    log.Append({RecordOfEvent({.kind = "call", .request_id = id})},
               [promise = std::move(promise)](const absl::Status& status) mutable {
                 promise.set_value(status);
               });
    return future;
  }

  std::string Everything() const {
    std::string text;
    for (const auto& entry : fs::directory_iterator(folder_.path())) {
      if (entry.path().extension() == ".jsonl") text += Must(ReadFile(entry.path()));
    }
    return text;
  }

  const ScratchFolder folder_;
};

TEST_F(DecisionLogTest, EachCallIsOnDiskWhenItIsReleasedAndFilesRotate) {
  const auto log = Must(DecisionLog::Open({.folder = folder_.path(), .file_bytes = 4000}));
  std::vector<std::jthread> callers;
  callers.reserve(4);
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&, caller] {
      for (int i = 0; i < 10; ++i) {
        const std::string id = absl::StrCat("call-", caller, "-", i, ".");
        EXPECT_TRUE(Append(*log, id).get().ok());
        EXPECT_TRUE(absl::StrContains(Everything(), id));
      }
    });
  }
  callers.clear();
  EXPECT_GT(std::distance(fs::directory_iterator(folder_.path()), {}), 2);
}

TEST_F(DecisionLogTest, AStallRefusesCallsUntilTheDiskAnswersAndLosesNoEvent) {
  std::promise<void> unstall, resumed;
  const std::shared_future<void> disk = unstall.get_future().share();
  std::atomic<int> changes = 0;
  auto log = Must(DecisionLog::Open({.folder = folder_.path(),
                                     .stall = std::chrono::milliseconds(200),
                                     .on_change =
                                         [&] {
                                           if (++changes == 2) resumed.set_value();
                                         },
                                     .before_write = [disk] { disk.wait(); }}));
  EXPECT_REFUSED(Append(*log, "first").get(), "UNAVAILABLE");
  EXPECT_REFUSED(log->status(), "cannot write its decision log");
  EXPECT_REFUSED(Append(*log, "second").get(), "UNAVAILABLE");
  log->Note(RecordOfEvent({.kind = "loaded"}));
  unstall.set_value();
  resumed.get_future().wait();
  log = nullptr;
  EXPECT_THAT(Everything(), ::testing::HasSubstr("loaded"));
  EXPECT_THAT(Everything(), ::testing::Not(::testing::HasSubstr("second")));
}

TEST_F(DecisionLogTest, OnlyAnIdleFileIsMendedOrRemoved) {
  auto live = Must(ChainWriter::Begin(folder_.path()));
  const fs::path path = live->path();
  const std::string whole = Must(ReadFile(path)), torn(5000, 'x');
  std::ofstream(path, std::ios::app) << torn;
  EXPECT_THAT(MendTornFiles(folder_.path()), ::testing::IsEmpty());
  EXPECT_THAT(FilesOlderThan(std::chrono::seconds(-1), folder_.path()), ::testing::IsEmpty());
  live = nullptr;
  EXPECT_THAT(MendTornFiles(folder_.path()), ::testing::ElementsAre(path.filename()));
  EXPECT_EQ(Must(ReadFile(path)), whole);
  EXPECT_EQ(Must(ReadFile(path.string() + ".torn")), torn);
  EXPECT_THAT(FilesOlderThan(std::chrono::hours(1), folder_.path()), ::testing::IsEmpty());
  EXPECT_EQ(FilesOlderThan(std::chrono::seconds(-1), folder_.path()).size(), 2);
}

TEST_F(DecisionLogTest, ACallDoesNotWaitForABacklogOfRemovals) {
  constexpr int kFiles = 12;
  const auto path_of = [&](int i) {
    return folder_.path() / absl::StrCat("decisions-", i, ".jsonl");
  };
  for (int i = 0; i < kFiles; ++i) {
    std::ofstream(path_of(i)) << "{}\n";
    fs::last_write_time(path_of(i), fs::file_time_type::clock::now() - std::chrono::hours(2));
  }
  const auto left = [&] { return FilesOlderThan(std::chrono::hours(1), folder_.path()).size(); };
  const auto log = Must(DecisionLog::Open({.folder = folder_.path(),
                                           .retention = std::chrono::hours(1),
                                           .retry = std::chrono::hours(1)}));
  Must(Append(*log, "first").get());
  EXPECT_GT(left(), 0);
  for (int i = 0; i < kFiles; ++i) Must(Append(*log, "later").get());
  EXPECT_EQ(left(), 0);
}

TEST_F(DecisionLogTest, AFileThatEndsInNoRecordHasNoDigest) {
  const auto chain = Must(ChainWriter::Begin(folder_.path()));
  EXPECT_EQ(LastDigestIn(chain->path()), chain->digest());
  const fs::path fragment = folder_.path() / "fragment.torn";
  std::ofstream(fragment) << "{";
  EXPECT_EQ(LastDigestIn(fragment), "");
}

}  // namespace
}  // namespace understory
