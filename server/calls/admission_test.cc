#include "server/calls/admission.h"

#include <vector>

#include "models/base/status.h"
#include "models/base/testing.h"
#include "server/scheduler/overload.h"

namespace understory {
namespace {

using enum Admission::Kind;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

class AdmissionTest : public ::testing::Test {
 protected:
  struct OpenCall {
    Admission::HolderPtr holder;
    Admission::Ticket open;
    Admission::Ticket bytes;
  };

  Admission::HolderPtr HolderOn(const std::string& connection, const std::string& id = "",
                                bool streams = true) {
    const auto note = [this, id](const absl::Status& status) {
      EXPECT_TRUE(absl::IsAborted(status));
      ended_.push_back(id);
    };
    return std::make_shared<Admission::Holder>(Caller{.connection = connection, .abort = note},
                                               streams);
  }

  absl::StatusOr<OpenCall> Open(const Admission::HolderPtr& holder, Admission::Kind kind,
                                int64_t bytes) {
    OpenCall call{holder};
    ASSIGN_OR_RETURN(call.open, admission_.Open(holder));
    RETURN_IF_ERROR(admission_.Resize(call.bytes, holder, kind, bytes, true));
    return call;
  }

  // Opens calls on the connection until one is refused.
  std::vector<OpenCall> Fill(const std::string& connection, Admission::Kind kind, int64_t bytes) {
    std::vector<OpenCall> calls;
    for (absl::StatusOr<OpenCall> call; (call = Open(HolderOn(connection), kind, bytes)).ok();) {
      calls.push_back(*std::move(call));
    }
    return calls;
  }

  std::vector<std::string> ended_;
  Admission admission_{
      {.limit = {8'000'000, 1000, 400}, .bulk_overshoot = 500, .patience = absl::ZeroDuration()}};
};

TEST_F(AdmissionTest, BulkWorkNeverFillsTheQuickAllowanceAndIsToldToWaitLonger) {
  const auto holder = HolderOn("a", "", false);
  std::vector<Admission::Ticket> tickets;
  while (!admission_.IsFull(*holder, kBulk)) {
    tickets.push_back(admission_.Take(holder, kBulk, {1'000'000'000}));
  }
  EXPECT_EQ(tickets.size(), 6u);
  EXPECT_EQ(RetryDelay(Open(holder, kBulk, 1).status()), absl::Milliseconds(400));
  while (Open(holder, kQuick, 1).ok()) {
    tickets.push_back(admission_.Take(holder, kQuick, {1'000'000}));
  }
  EXPECT_EQ(tickets.size(), 12u);
  EXPECT_EQ(RetryDelay(Open(holder, kQuick, 1).status()), absl::Milliseconds(16));
}

TEST_F(AdmissionTest, NoConnectionTakesAWholeAllowance) {
  EXPECT_EQ(Fill("a", kBulk, 0).size(), 300u);
  const auto first = Fill("a", kBulk, 10);
  EXPECT_EQ(first.size(), 75u);
  const auto second = Fill("b", kBulk, 10);
  EXPECT_EQ(second.size(), 19u);
  Must(Open(HolderOn("c"), kBulk, 10));
}

TEST_F(AdmissionTest, StreamsLeaveQuickRoomForUnaryCalls) {
  std::vector<std::vector<OpenCall>> streams;
  streams.reserve(20);
  for (int i = 0; i < 20; ++i) streams.push_back(Fill(absl::StrCat(i), kQuick, 10));
  EXPECT_EQ(admission_.held(kQuick).bytes, 500);
  Must(Open(HolderOn("a", "", false), kQuick, 10));
}

TEST_F(AdmissionTest, ARequestOnItsWayIsTakenOnlyUpToTheCeiling) {
  OpenCall call = Must(Open(HolderOn("a"), kBulk, 1000));
  Admission::Ticket more;
  EXPECT_REFUSED(admission_.Resize(more, call.holder, kBulk, 501, false), "UNAVAILABLE");
  Must(admission_.Resize(more, call.holder, kBulk, 500, false));
  EXPECT_REFUSED(admission_.Resize(call.bytes, call.holder, kBulk, 1501, false),
                 "RESOURCE_EXHAUSTED");
  Must(admission_.Resize(call.bytes, call.holder, kQuick, 7, false));
  EXPECT_EQ(admission_.held(kBulk).bytes, 500);
  EXPECT_EQ(admission_.held(kQuick).bytes, 7);
}

TEST_F(AdmissionTest, TheLongestStalledCallThatHoldsTheRoomIsEndedWhenItIsNeeded) {
  const OpenCall idle = Must(Open(HolderOn("a", "idle"), kBulk, 0));
  const OpenCall busy = Must(Open(HolderOn("b", "busy"), kBulk, 300));
  const OpenCall later = Must(Open(HolderOn("c", "later"), kBulk, 300));
  const OpenCall earlier = Must(Open(HolderOn("d", "earlier"), kBulk, 400));
  for (const OpenCall* call : {&idle, &earlier, &later, &earlier}) call->holder->SetStalled(true);
  EXPECT_THAT(ended_, IsEmpty());
  const OpenCall newcomer = Must(Open(HolderOn("e"), kBulk, 10));
  Must(Open(HolderOn("f"), kBulk, 10));
  EXPECT_THAT(ended_, ElementsAre("earlier"));
}

TEST_F(AdmissionTest, AGreedyConnectionEndsItsOwnStalledCallsAndNoOthers) {
  const OpenCall other = Must(Open(HolderOn("a", "other"), kBulk, 0));
  const OpenCall own = Must(Open(HolderOn("b", "own"), kBulk, 0));
  for (const OpenCall* call : {&other, &own}) call->holder->SetStalled(true);
  Fill("b", kBulk, 0);
  EXPECT_THAT(ended_, ElementsAre("own"));
}

TEST_F(AdmissionTest, WaitersAreWokenInOrderAsFarAsThereIsRoom) {
  const OpenCall call = Must(Open(HolderOn("a"), kBulk, 0));
  Admission::Ticket woken[3];
  int count = 0;
  const auto wait = [&](int place) {
    return admission_.WaitIfFull(call.holder, kBulk, 400, [&, place](Admission::Ticket ticket) {
      EXPECT_EQ(count++, place);
      woken[place] = std::move(ticket);
    });
  };
  EXPECT_FALSE(wait(0));
  OpenCall hog = Must(Open(HolderOn("b", "hog"), kBulk, 1000));
  EXPECT_TRUE(wait(0) && wait(1) && wait(2));
  admission_.MakeRoomForWaiters();
  EXPECT_EQ(count, 0);
  hog.holder->SetStalled(true);
  admission_.MakeRoomForWaiters();
  EXPECT_THAT(ended_, ElementsAre("hog"));
  EXPECT_EQ(count, 2);
  woken[0] = {};
  EXPECT_EQ(count, 3);
}

TEST_F(AdmissionTest, DrainingWaitsForOpenCalls) {
  Admission::Ticket call = Must(admission_.Open(HolderOn("a")));
  EXPECT_FALSE(admission_.AwaitNoCalls(absl::ZeroDuration()));
  call = {};
  EXPECT_TRUE(admission_.AwaitNoCalls(absl::ZeroDuration()));
}

TEST_F(AdmissionTest, ACallIsOpenUntilItsLastTicketEndsInEitherOrder) {
  const auto holder = HolderOn("a");
  Admission::Ticket call = Must(admission_.Open(holder));
  Admission::Ticket kept = admission_.KeepOpen(holder);
  kept = {};
  EXPECT_FALSE(admission_.AwaitNoCalls(absl::ZeroDuration()));
  kept = admission_.KeepOpen(holder);
  call = {};
  EXPECT_FALSE(admission_.AwaitNoCalls(absl::ZeroDuration()));
  kept = {};
  EXPECT_TRUE(admission_.AwaitNoCalls(absl::ZeroDuration()));
}

}  // namespace
}  // namespace understory
