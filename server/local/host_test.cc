#include "server/local/host.h"

#include <thread>

#include "gtest/gtest.h"
#include "models/base/testing.h"

namespace understory {
namespace {

using std::chrono::milliseconds;

class HostTest : public testing::Test {
 protected:
  void SetUp() override {
    const auto files = BundleFiles::Read("models/demo/repository/census/1", nullptr);
    ASSERT_TRUE(files.ok()) << files.status();
    const auto model = host_->Load("key", *files, {});
    ASSERT_TRUE(model.ok()) << model.status();
    example_ = (*model)->description().example_request().records(0);
  }

  std::string Request(int rows) const {
    v1::ExplainRequest request;
    request.set_model("key");
    for (int row = 0; row < rows; ++row) *request.add_records() = example_;
    return request.SerializeAsString();
  }

  // Sends the request so many times, and counts the rows that are answered.
  absl::StatusOr<int> Stream(const std::string& request, int times) {
    const std::shared_ptr<LocalCall> call = host_->Start("ExplainStream").value();
    int rows = 0;
    for (std::optional<std::string_view> next;;) {
      const LocalCall::Event event = call->Step(std::exchange(next, {}), milliseconds(1));
      if (const auto* end = std::get_if<absl::Status>(&event)) {
        return end->ok() ? absl::StatusOr<int>(rows) : *end;
      }
      if (const auto* bytes = std::get_if<std::string>(&event)) {
        v1::ExplainResponse reply;
        EXPECT_TRUE(reply.ParseFromString(*bytes));
        EXPECT_EQ(reply.rows().first(), rows);
        rows += reply.results_size();
      } else if (std::get<LocalCall::Wait>(event) == LocalCall::Wait::kForRequest) {
        next = times-- > 0 ? std::string_view(request) : "";
      }
    }
  }

  const std::unique_ptr<Host> host_ = Host::Open(absl::UnavailableError(""), false, 2).value();
  google::protobuf::Struct example_;
};

TEST_F(HostTest, AnswersOneRowOnTheCallersThread) {
  const std::shared_ptr<LocalCall> call = host_->Start("Explain").value();
  EXPECT_TRUE(std::holds_alternative<std::string>(call->Step(Request(1), milliseconds(0))));
  call->Abandon();
}

TEST_F(HostTest, StreamsForSeveralThreadsAtOnce) {
  std::vector<std::jthread> callers;
  for (const int rows : {1, 7, 400}) {
    callers.emplace_back([=, this] { EXPECT_EQ(Stream(Request(rows), 3).value_or(0), 3 * rows); });
  }
}

TEST_F(HostTest, FreesAnAbandonedCall) {
  for (const int steps : {1, 2, 5}) {
    std::shared_ptr<LocalCall> call = host_->Start("ExplainStream").value();
    for (int i = 0; i < steps; ++i) call->Step(Request(400), milliseconds(1));
    call->Abandon();
    const std::weak_ptr<LocalCall> left = std::exchange(call, nullptr);
    while (!left.expired()) std::this_thread::yield();  // The test times out if it is kept.
  }
  EXPECT_EQ(Stream(Request(2), 1).value_or(0), 2);
}

TEST_F(HostTest, RefusesWhatItCannotAnswer) {
  EXPECT_TRUE(absl::IsInvalidArgument(Stream("\xff", 1).status()));
  EXPECT_FALSE(host_->Start("GetModel").ok());
  EXPECT_FALSE(Host::Open(absl::UnavailableError("no GPU"), true, 1).ok());
  host_->Unload("key");
  EXPECT_TRUE(absl::IsNotFound(Stream(Request(1), 1).status()));
}

}  // namespace
}  // namespace understory
