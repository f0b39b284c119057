// A whole server on the CUDA emulator, through the C++ client.

#include "server/server.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <future>

#include "client/cpp/client.h"
#include "kernels/cuda/cuda.h"
#include "kernels/emulator/emulator.h"
#include "models/base/testing.h"

namespace understory {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

// Returns the whole HTTP reply, with its status line and headers.
std::string Get(int port, std::string_view path) {
  const int connection = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  const std::string request = absl::StrCat("GET ", path, " HTTP/1.0\r\n\r\n");
  EXPECT_EQ(connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  EXPECT_EQ(send(connection, request.data(), request.size(), MSG_NOSIGNAL), std::ssize(request));
  std::string reply;
  char buffer[4096];
  for (ssize_t got = 0; (got = read(connection, buffer, sizeof(buffer))) > 0;) {
    reply.append(buffer, got);
  }
  close(connection);
  return reply;
}

class ServerTest : public ::testing::TestWithParam<bool> {
 protected:
  ~ServerTest() override {
    emulator::CorruptResults(false);
    emulator::FailCall(-1);
  }

  absl::Status Start(DeviceChoice device) {
    server_ = nullptr;
    log_.clear();
    auto server = Server::Start(
        {.models = "models/demo/repository",
         .poll_seconds = 0,
         .listen = "127.0.0.1:0",
         .metrics = "127.0.0.1:0",
         .device = device,
         .threads = 2,
         .gpu_min_rows = 2},
        {.open_gpu =
             [](const auto&...) { return cuda::OpenDevice({.streams = 1, .most_rows = 64}); },
         .log = [this](const LogLine& line) { log_ += line.message; }});
    if (!server.ok()) return server.status();
    server_ = *std::move(server);
    return absl::OkStatus();
  }

  Client Connect() const {
    return GetParam() ? Must(Client::Connect(absl::StrCat("127.0.0.1:", server_->port()),
                                             {.retry = false}))
                      : Client({server_->InProcessChannel()});
  }

  // Whether the health service says that it is serving. These messages are one field each.
  bool IsHealthy(const std::string& service) const {
    grpc::ClientContext context;
    const grpc::Slice request(absl::StrCat("\x0a", std::string(1, service.size()), service));
    const grpc::ByteBuffer bytes(&request, 1);
    grpc::ByteBuffer reply;
    grpc::GenericStub stub(Connect().connection().channel);
    std::promise<bool> ended;
    stub.UnaryCall(&context, "/grpc.health.v1.Health/Check", {}, &bytes, &reply,
                   [&](const grpc::Status& status) { ended.set_value(status.ok()); });
    EXPECT_TRUE(ended.get_future().get());
    grpc::Slice answer;
    return reply.DumpToSingleSlice(&answer).ok() && answer.size() == 2 && answer.begin()[1] == 1;
  }

  absl::StatusOr<v1::FitResponse> Fit() const {
    bool sent = false;
    return Connect().Fit([&](v1::FitRequest& request) {
      AddColumn(*request.mutable_batch(), "x", std::vector<double>{1, NAN, 5});
      AddTextColumn(*request.mutable_batch(), "t", {"b", "a", "b"});
      return !std::exchange(sent, true);
    });
  }

  v1::ExplainRequest Example(int rows) const {
    v1::ExplainRequest request = Must(Connect().GetModel("census")).model().example_request();
    while (request.records_size() < rows) *request.add_records() = request.records(0);
    return request;
  }

  std::string Scrape() const { return Get(server_->metrics_port(), "/metrics"); }

  std::string log_;
  std::unique_ptr<Server> server_;
};

TEST_P(ServerTest, AStreamAnswersEveryRowInOrder) {
  Must(Start(DeviceChoice::kCuda));
  const Client client = Connect();
  const v1::ExplainRequest example = Example(20);
  const double margin = Must(client.Explain(example)).results(0).margin(0);
  int sent = 0;
  uint64_t received = 0;
  Must(client.ExplainStream(
      [&](v1::ExplainRequest& request) {
        request = example;
        return sent++ < 30;
      },
      [&](const v1::ExplainResponse& reply) {
        EXPECT_EQ(reply.rows().first(), received);
        for (const v1::Result& result : reply.results()) EXPECT_EQ(result.margin(0), margin);
        received += reply.results_size();
        return absl::OkStatus();
      }));
  EXPECT_EQ(received, 600u);
}

TEST_P(ServerTest, AnAbandonedStreamLeavesTheServerWell) {
  Must(Start(DeviceChoice::kAuto));
  const Client client = Connect();
  const v1::ExplainRequest example = Example(20);
  for (int replies = 0; replies < 8; ++replies) {
    int left = replies;
    EXPECT_REFUSED(client.ExplainStream(
                       [&](v1::ExplainRequest& request) {
                         request = example;
                         return true;
                       },
                       [&](const v1::ExplainResponse&) {
                         return left-- > 0 ? absl::OkStatus() : absl::AbortedError("enough");
                       }),
                   "enough");
  }
  EXPECT_EQ(Must(client.Explain(example)).results_size(), 20);
}

TEST_P(ServerTest, SmallAndReproducibleRequestsAvoidTheGpu) {
  Must(Start(DeviceChoice::kAuto));
  const int64_t copies = emulator::Counted().copies;
  Must(Connect().Explain(Example(1)));
  v1::ExplainRequest request = Example(2);
  request.set_reproducible(true);
  Must(Connect().Explain(request));
  EXPECT_EQ(emulator::Counted().copies, copies);
  Must(Connect().Explain(Example(2)));
  EXPECT_EQ(emulator::Counted().copies, copies + 2);
}

TEST_P(ServerTest, AFatalGpuErrorFailsLivenessWhereTheGpuIsRequired) {
  Must(Start(DeviceChoice::kCuda));
  EXPECT_TRUE(IsHealthy("liveness") && IsHealthy("readiness"));
  emulator::FailCall(3);
  EXPECT_REFUSED(Connect().Explain(Example(1)), "UNAVAILABLE: CUDA failed");
  EXPECT_REFUSED(Connect().Explain(Example(1)), "UNAVAILABLE: this server's GPU has failed");
  EXPECT_FALSE(IsHealthy("liveness") || IsHealthy("readiness"));
  EXPECT_THAT(log_, HasSubstr("no longer live"));
}

TEST_P(ServerTest, LackOfGpuMemoryFailsOneCallWhereTheGpuIsRequired) {
  Must(Start(DeviceChoice::kCuda));
  v1::ExplainRequest request = Example(2);
  request.mutable_pairs();
  emulator::FailCall(0);
  EXPECT_REFUSED(Connect().Explain(request), "UNAVAILABLE: CUDA failed while allocating");
  EXPECT_TRUE(IsHealthy("liveness"));
  EXPECT_TRUE(Connect().Explain(request).ok());
}

TEST_P(ServerTest, UnderAutoNoFailedRuntimeCallReachesTheCaller) {
  if (GetParam()) {
    GTEST_SKIP() << "it starts a server for each runtime call, so one channel is enough";
  }
  Must(Start(DeviceChoice::kCpu));
  v1::ExplainRequest request = Example(2);
  request.mutable_pairs()->set_top(1);
  const double expected = Must(Connect().Explain(request)).results(1).pairs(0).value();
  const std::string state = Must(Fit()).preprocessing().SerializeAsString();
  int lost = 0;
  int failures = 0;
  for (bool failed = true; failed && !HasFailure(); ++failures) {
    SCOPED_TRACE(failures);
    Must(Start(DeviceChoice::kAuto));
    emulator::FailCall(failures);
    EXPECT_NEAR(Must(Connect().Explain(request)).results(1).pairs(0).value(), expected, 1e-6);
    EXPECT_EQ(Must(Fit()).preprocessing().SerializeAsString(), state);
    failed = !emulator::FailureIsPending();
    emulator::FailCall(-1);
    const bool is_lost = Scrape().find("\nunderstory_gpu_lost 1") != std::string::npos;
    lost += is_lost;
    EXPECT_EQ(log_.find("all work now goes to the CPU") != std::string::npos, is_lost);
    EXPECT_THAT(Must(Connect().GetModel("census")).model().device(),
                StartsWith(is_lost ? "cpu" : "cuda"));
    const int64_t copies = emulator::Counted().copies;
    Must(Connect().Explain(Example(2)));
    EXPECT_EQ(emulator::Counted().copies == copies, is_lost);
    EXPECT_TRUE(IsHealthy("liveness"));
    server_ = nullptr;
    EXPECT_EQ(emulator::Counted().live_allocations, 0);
  }
  EXPECT_GT(lost, 20);
  EXPECT_GT(failures - lost, 5);
}

TEST_P(ServerTest, AGpuThatDisagreesIsLeftOrRefused) {
  emulator::CorruptResults(true);
  EXPECT_REFUSED(Start(DeviceChoice::kCuda), "no model could be loaded");
  EXPECT_THAT(
      log_,
      HasSubstr(
          "census:1 failed to load: models/demo/repository/census/1: the GPU failed its check"));

  Must(Start(DeviceChoice::kAuto));
  EXPECT_THAT(log_, HasSubstr("census:1 is served from the CPU: the GPU failed its check against "
                              "the CPU: on probe row"));
  EXPECT_THAT(Must(Connect().GetModel("census")).model().device(), StartsWith("cpu"));
  EXPECT_EQ(Must(Connect().Explain(Example(1))).results(0).predicted_class(), "<=50K");
  EXPECT_THAT(Scrape(), HasSubstr("understory_self_check_mismatches_total{model=\"census\"} 1"));
}

TEST(ServerStartTest, HttpAnswersWhileTheModelsLoad) {
  // A socket that is bound and does not listen keeps its port for a server to share.
  const int reservation = socket(AF_INET, SOCK_STREAM, 0);
  const int yes = 1;
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  ASSERT_EQ(setsockopt(reservation, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)), 0);
  ASSERT_EQ(bind(reservation, reinterpret_cast<sockaddr*>(&address), size), 0);
  ASSERT_EQ(getsockname(reservation, reinterpret_cast<sockaddr*>(&address), &size), 0);
  const int port = ntohs(address.sin_port);

  std::string live, ping, model;
  const auto ask_from_within_the_loader = [&](const LogLine& line) {
    if (line.event != "model_loaded") return;
    live = Get(port, "/v2/health/live");
    ping = Get(port, "/ping");
    model = Get(port, "/understory/v1/models/census");
  };
  const auto server = Must(Server::Start({.models = "models/demo/repository",
                                          .listen = "127.0.0.1:0",
                                          .metrics = "",
                                          .http = absl::StrCat("127.0.0.1:", port),
                                          .device = DeviceChoice::kCpu},
                                         {.log = ask_from_within_the_loader}));
  close(reservation);
  EXPECT_THAT(live, HasSubstr(" 200 OK"));
  EXPECT_THAT(ping, HasSubstr(" 503 "));
  EXPECT_THAT(model, AllOf(HasSubstr(" 503 "), HasSubstr("Retry-After"),
                           HasSubstr("the server is loading its models")));
  EXPECT_THAT(Get(port, "/ping"), HasSubstr(" 200 OK"));
  EXPECT_THAT(Get(port, "/understory/v1/models/census"), HasSubstr(" 200 OK"));
}

INSTANTIATE_TEST_SUITE_P(Channels, ServerTest, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "Socket" : "InProcess"; });

}  // namespace
}  // namespace understory
