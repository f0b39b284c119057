// A whole server on the CUDA back end's host build, through the C++ client.

#include "server/server.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/cpp/client.h"
#include "kernels/cuda/cuda.h"
#include "kernels/cuda/emulator.h"
#include "models/base/testing.h"

namespace understory {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

class ServerTest : public ::testing::TestWithParam<bool> {
 protected:
  ~ServerTest() override {
    cuda::emulator::CorruptResults(false);
    cuda::emulator::FailCall(-1);
  }

  absl::Status Start(DeviceChoice device) {
    auto server = Server::Start({.models = "models/demo/repository",
                                 .listen = "127.0.0.1:0",
                                 .metrics = "127.0.0.1:0",
                                 .device = device,
                                 .threads = 2,
                                 .open_gpu = [] { return cuda::OpenDevice({.most_rows = 128}); },
                                 .log = [this](const std::string& line) { log_ += line; }});
    if (!server.ok()) return server.status();
    server_ = *std::move(server);
    return absl::OkStatus();
  }

  Client Connect() const {
    return GetParam() ? Client::Connect(absl::StrCat("127.0.0.1:", server_->port()))
                      : Client(server_->InProcessChannel());
  }

  v1::ExplainRequest Example(int rows) const {
    v1::ExplainRequest request = Must(Connect().GetModel("census")).example_request();
    while (request.records_size() < rows) *request.add_records() = request.records(0);
    return request;
  }

  // The body of /metrics.
  std::string Scrape() const;

  std::string log_;
  std::unique_ptr<Server> server_;
};

std::string ServerTest::Scrape() const {
  const int connection = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address{AF_INET, htons(server_->metrics_port()), {htonl(INADDR_LOOPBACK)}};
  constexpr std::string_view kRequest = "GET /metrics HTTP/1.0\r\n\r\n";
  EXPECT_EQ(connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
  EXPECT_EQ(write(connection, kRequest.data(), kRequest.size()), std::ssize(kRequest));
  std::string body;
  char buffer[4096];
  for (ssize_t got = 0; (got = read(connection, buffer, sizeof(buffer))) > 0;) {
    body.append(buffer, got);
  }
  close(connection);
  return body;
}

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

TEST_P(ServerTest, AFailedGpuCallFailsOneRequestAndAReproducibleOneAvoidsTheGpu) {
  Must(Start(DeviceChoice::kCuda));
  v1::ExplainRequest request = Example(1);
  cuda::emulator::FailCall(3);
  request.set_reproducible(true);
  EXPECT_TRUE(Connect().Explain(request).ok());
  request.set_reproducible(false);
  EXPECT_REFUSED(Connect().Explain(request), "INTERNAL: CUDA failed");
  EXPECT_TRUE(Connect().Explain(request).ok());
}

TEST_P(ServerTest, AGpuThatDisagreesIsLeftOrRefused) {
  cuda::emulator::CorruptResults(true);
  EXPECT_REFUSED(Start(DeviceChoice::kCuda), "no model could be loaded");
  EXPECT_THAT(
      log_,
      HasSubstr(
          "census:1 is not served: models/demo/repository/census/1: the GPU failed its check"));

  Must(Start(DeviceChoice::kAuto));
  EXPECT_THAT(log_, HasSubstr("census:1 is served from the CPU: the GPU failed its check against "
                              "the CPU: on probe row"));
  EXPECT_THAT(Must(Connect().GetModel("census")).device(), StartsWith("cpu"));
  EXPECT_EQ(Must(Connect().Explain(Example(1))).results(0).predicted_class(), ">50K");
  EXPECT_THAT(Scrape(), HasSubstr("understory_self_check_mismatches_total{model=\"census\"} 1"));
}

INSTANTIATE_TEST_SUITE_P(Channels, ServerTest, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "Socket" : "InProcess"; });

}  // namespace
}  // namespace understory
