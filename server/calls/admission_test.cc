#include "server/calls/admission.h"

#include <vector>

#include "models/base/testing.h"

namespace understory {
namespace {

using enum Admission::Kind;

TEST(Admission, BulkWorkNeverFillsTheQuickAllowance) {
  Admission admission({.nanoseconds = 800, .bytes = 100, .calls = 10});
  std::vector<Admission::Ticket> tickets;
  while (!admission.IsFull(kBulk)) tickets.push_back(admission.Take(kBulk, {1'000'000'000}));
  EXPECT_EQ(tickets.size(), 8u);
  EXPECT_FALSE(admission.IsFull(kQuick));
  tickets.push_back(admission.Take(kQuick, {.bytes = 100}));
  EXPECT_TRUE(admission.IsFull(kQuick));
  tickets.clear();
  EXPECT_FALSE(admission.IsFull(kQuick) || admission.IsFull(kBulk));
}

TEST(Admission, WaitersAreWokenInOrderAsFarAsThereIsRoom) {
  Admission admission({.nanoseconds = 800, .bytes = 100, .calls = 10});
  Admission::Ticket woken[3];
  int count = 0;
  const auto wait = [&](int place) {
    return admission.WaitIfFull(kQuick, 60, [&, place](Admission::Ticket ticket) {
      EXPECT_EQ(count++, place);
      woken[place] = std::move(ticket);
    });
  };
  EXPECT_FALSE(wait(0));
  Admission::Ticket others = admission.Take(kQuick, {.bytes = 100});
  EXPECT_TRUE(wait(0) && wait(1) && wait(2));
  others = {};
  EXPECT_EQ(count, 2);
  woken[0] = {};
  EXPECT_EQ(count, 3);
}

TEST(Admission, CountsOpenCalls) {
  Admission admission({.nanoseconds = 800, .bytes = 100, .calls = 1});
  Admission::Ticket call = admission.Take(kQuick, {.calls = 1});
  EXPECT_TRUE(admission.HasTooManyCalls());
  EXPECT_FALSE(admission.AwaitNoCalls(absl::ZeroDuration()));
  call = {};
  EXPECT_TRUE(admission.AwaitNoCalls(absl::ZeroDuration()));
}

}  // namespace
}  // namespace understory
