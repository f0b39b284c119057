#include "client/cpp/load.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>

namespace understory {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kMostOpenCalls = 20'000;

struct OpenCall {
  Clock::time_point due;
  grpc::ClientContext context;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
  grpc::ByteBuffer reply;
  grpc::Status status;
};

class Generator {
 public:
  Generator(const Connection& connection, std::span<const std::string> requests,
            const LoadPlan& plan)
      : connection_(connection), requests_(requests), plan_(plan), stub_(connection.channel) {}

  LoadReport Run() && {
    std::jthread sender;
    if (plan_.rate > 0) {
      sender = std::jthread([this] { SendOnTime(); });
    } else {
      for (int i = 0; i < plan_.concurrency; ++i) Send(start_);
    }
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
      const Clock::time_point now = Clock::now();
      Record(std::unique_ptr<OpenCall>(static_cast<OpenCall*>(tag)), now);
      if (plan_.rate > 0) continue;
      if (now < end_) Send(now);
      if (open_ == 0) queue_.Shutdown();
    }
    report_.seconds = std::chrono::duration<double>(std::max(Clock::now(), end_) - start_).count();
    report_.unsent = unsent_;
    std::ranges::sort(report_.latencies);
    return std::move(report_);
  }

 private:
  void SendOnTime() {
    const int64_t total =
        std::llround(std::ceil(plan_.rate * absl::ToDoubleSeconds(plan_.duration)));
    int64_t i = 0;
    for (; i < total && (i == 0 || Clock::now() < end_ + std::chrono::milliseconds(100)); ++i) {
      const auto due = start_ + absl::ToChronoNanoseconds(absl::Seconds(i / plan_.rate));
      std::this_thread::sleep_until(due);
      if (open_ < kMostOpenCalls) {
        Send(due);
      } else {
        ++unsent_;
      }
    }
    unsent_ += total - i;
    queue_.Shutdown();
  }

  void Send(Clock::time_point due) {
    auto call = std::make_unique<OpenCall>();
    call->due = due;
    call->context.set_deadline(std::chrono::system_clock::now() +
                               absl::ToChronoMicroseconds(plan_.timeout));
    connection_.AddHeaders(call->context);
    const std::string& request = requests_[sent_++ % requests_.size()];
    const grpc::Slice slice(request.data(), request.size(), grpc::Slice::STATIC_SLICE);
    call->reader =
        stub_.PrepareUnaryCall(&call->context, plan_.method, grpc::ByteBuffer(&slice, 1), &queue_);
    call->reader->StartCall();
    ++open_;
    OpenCall* const tag = call.release();
    tag->reader->Finish(&tag->reply, &tag->status, tag);
  }

  void Record(std::unique_ptr<OpenCall> call, Clock::time_point now) {
    --open_;
    if (call->status.ok()) {
      return report_.latencies.push_back(std::chrono::duration<float>(now - call->due).count());
    }
    const auto code = static_cast<absl::StatusCode>(call->status.error_code());
    ++report_.failures[code];
    if (report_.first_failure.ok()) report_.first_failure = {code, call->status.error_message()};
  }

  const Connection& connection_;
  const std::span<const std::string> requests_;
  const LoadPlan& plan_;
  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  const Clock::time_point start_ = Clock::now();
  const Clock::time_point end_ = start_ + absl::ToChronoNanoseconds(plan_.duration);
  size_t sent_ = 0;
  std::atomic<int64_t> open_ = 0;
  std::atomic<int64_t> unsent_ = 0;
  LoadReport report_;
};

}  // namespace

double LoadReport::Percentile(double share) const {
  return latencies[std::clamp<size_t>(std::llround(std::ceil(share * latencies.size())), 1,
                                      latencies.size()) -
                   1];
}

LoadReport GenerateLoad(const Connection& connection, std::span<const std::string> requests,
                        const LoadPlan& plan) {
  return Generator(connection, requests, plan).Run();
}

}  // namespace understory
