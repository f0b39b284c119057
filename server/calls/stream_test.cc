#include "server/calls/stream.h"

#include <condition_variable>
#include <optional>

#include "models/base/testing.h"
#include "server/calls/bare_environment.h"
#include "server/repository/loader.h"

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
  bool Write(const google::protobuf::Message& reply) override {
    Record([&] {
      asked_.written.push_back(dynamic_cast<const v1::ExplainResponse&>(reply).rows().first());
    });
    return false;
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
  StreamTest() {
    Must(Loader({"models/demo/repository"}, server_.repository, {server_.env.resources}).Reload());
    wire_->Begin();
  }

  std::shared_ptr<Wire> Open() const {
    return std::make_shared<Wire>(MakeExplainCall({server_.env, "ExplainStream"}));
  }

  // Waits for read number `read`, and answers it with one row.
  void Send(int read) {
    wire_->Await([&](const Wire::Asked& asked) { return asked.reads == read; });
    wire_->RequestArrived(100, [&](google::protobuf::Message& request, Call::MayGrow /*may_grow*/) {
      request.CopyFrom(Must(server_.repository.Pin("census"))->description().example_request());
      if (wants_pairs_) dynamic_cast<v1::ExplainRequest&>(request).mutable_pairs();
      return absl::OkStatus();
    });
  }

  void AwaitWrites(size_t count) {
    wire_->Await([&](const Wire::Asked& asked) { return asked.written.size() == count; });
  }

  Wire::Asked AwaitClose() {
    return wire_->Await([](const Wire::Asked& asked) { return asked.closed.has_value(); });
  }

  bool wants_pairs_ = false;
  BareEnvironment server_{3};
  const std::shared_ptr<Wire> wire_ = Open();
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

TEST_F(StreamTest, AFullServerPausesOpenStreamsAndRefusesNewCalls) {
  Send(1);
  wire_->Await([](const Wire::Asked& asked) { return asked.reads == 2; });
  Admission::Ticket others =
      server_.admission.Take(std::make_shared<Admission::Holder>(Caller{}, true),
                             Admission::Kind::kQuick, {.bytes = 1 << 29});
  Send(2);
  for (size_t count = 1; count <= 2; ++count) {
    AwaitWrites(count);
    wire_->ReplyWritten(true);
  }
  EXPECT_EQ(wire_->Await([](const Wire::Asked&) { return true; }).reads, 2);
  const std::shared_ptr<Wire> late = Open();
  late->Begin();
  late->RequestArrived(100, [](auto&&...) { return absl::OkStatus(); });
  EXPECT_REFUSED(*late->Await([](const Wire::Asked&) { return true; }).closed, "UNAVAILABLE");
  others = {};
  Send(3);
  AwaitWrites(3);
}

TEST_F(StreamTest, ARequestThatNeedsPreparingKeepsItsPlace) {
  wants_pairs_ = true;
  for (int read = 1; read <= 2; ++read) {
    Send(read);
    AwaitWrites(read);
    wire_->ReplyWritten(true);
  }
  wire_->Await([](const Wire::Asked& asked) { return asked.reads == 3; });
  wire_->RequestsEnded();
  const Wire::Asked asked = AwaitClose();
  EXPECT_THAT(asked.written, ElementsAre(0, 1));
  EXPECT_EQ(asked.closed, absl::OkStatus());
}

}  // namespace
}  // namespace understory
