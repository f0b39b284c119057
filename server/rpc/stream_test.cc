#include "server/rpc/stream.h"

#include <condition_variable>
#include <optional>

#include "kernels/cpu/cpu.h"
#include "models/base/testing.h"

namespace understory {
namespace {

using ::testing::ElementsAre;

// A transport whose peer is the test.
class Wire final : public Stream {
 public:
  struct Asked {
    int reads = 0;
    std::vector<uint64_t> written;  // Each reply's first row.
    std::optional<absl::Status> closed;
  };

  using Stream::Stream;

  template <typename Condition>
  Asked Await(const Condition& condition) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return condition(asked_); });
    return asked_;
  }

 private:
  template <typename Change>
  void Record(const Change& change) {
    const std::scoped_lock lock(mutex_);
    change();
    changed_.notify_all();
  }

  void Read() override {
    Record([&] { ++asked_.reads; });
  }
  void Write(const google::protobuf::Message& reply) override {
    Record([&] {
      asked_.written.push_back(dynamic_cast<const v1::ExplainResponse&>(reply).rows().first());
    });
  }
  void Close(const absl::Status& status) override {
    Record([&] { asked_.closed = status; });
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Asked asked_;
};

class StreamTest : public ::testing::Test {
 protected:
  StreamTest() { wire_->Begin(); }

  // Waits for read number `read`, and answers it with one row.
  void Send(int read) {
    wire_->Await([&](const Wire::Asked& asked) { return asked.reads == read; });
    wire_->RequestArrived([&](google::protobuf::Message& request) {
      request.CopyFrom(Must(repository_.Pin("census"))->description.example_request());
      return true;
    });
  }

  void AwaitWrites(size_t count) {
    wire_->Await([&](const Wire::Asked& asked) { return asked.written.size() == count; });
  }

  Wire::Asked AwaitClose() {
    return wire_->Await([](const Wire::Asked& asked) { return asked.closed.has_value(); });
  }

  Metrics metrics_;
  const Repository repository_ =
      Must(Repository::Open("models/demo/repository", {.cpu = cpu::OpenDevice()}));
  Scheduler scheduler_{3};
  const std::shared_ptr<Wire> wire_ = std::make_shared<Wire>(
      Backend{repository_, scheduler_, scheduler_, metrics_}, Task::kExplain, "ExplainStream");
};

TEST_F(StreamTest, RepliesKeepTheirOrderAndTheEndWaitsForThem) {
  for (int read = 1; read <= 3; ++read) Send(read);
  wire_->RequestsEnded();
  for (size_t count = 1; count <= 3; ++count) {
    AwaitWrites(count);
    wire_->ReplyWritten(true);
  }
  const Wire::Asked asked = AwaitClose();
  EXPECT_THAT(asked.written, ElementsAre(0, 1, 2));
  EXPECT_EQ(asked.closed, absl::OkStatus());
}

TEST_F(StreamTest, APeerThatStopsReadingIsNotReadFrom) {
  // One being written, four computed, and one waiting to start.
  for (int read = 1; read <= 6; ++read) Send(read);
  wire_->Cancelled();
  wire_->ReplyWritten(false);
  const Wire::Asked asked = AwaitClose();
  EXPECT_EQ(asked.reads, 6);
  EXPECT_THAT(asked.written, ElementsAre(0));
  EXPECT_REFUSED(*asked.closed, "CANCELLED");
}

}  // namespace
}  // namespace understory
