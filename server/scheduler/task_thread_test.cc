#include "server/scheduler/task_thread.h"

#include <latch>
#include <vector>

#include "models/base/testing.h"

namespace understory {
namespace {

TEST(TaskThread, ShortTasksRunInsideALongOneAndNoOwnersBacklogHoldsUpAnother) {
  std::vector<std::string> order;
  std::latch begun(1);
  std::latch posted(1);
  {
    TaskThread thread;
    const auto post = [&](const char* name, double length, const char* owner) {
      thread.Post([&order, name] { order.emplace_back(name); }, length, owner);
    };
    const auto long_task = [&] {
      begun.count_down();
      posted.wait();
      for (int i = 0; i < 3; ++i) thread.RunShorter();
      order.emplace_back("long");
    };
    thread.Post(long_task, 100, "a");
    begun.wait();
    post("a's second", 100, "a");
    post("b's", 100, "b");
    post("short", 10, "c");
    posted.count_down();
  }
  EXPECT_THAT(order, ::testing::ElementsAre("short", "long", "b's", "a's second"));
}

}  // namespace
}  // namespace understory
