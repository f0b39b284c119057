#include "server/calls/call.h"

#include <utility>

#include "models/base/status.h"

namespace understory {
namespace {

constexpr int64_t kMostQuickBytes = 256 << 10;
constexpr int64_t kSlowTaskNanoseconds = 50'000'000;

}  // namespace

absl::Status Call::Refuse() {
  refused_ = true;
  return absl::UnavailableError("the server is overloaded; try again shortly, or on another");
}

absl::Status Call::Admit() {
  Admission& admission = env().admission;
  if (admission.HasTooManyCalls() || admission.IsFull(Admission::Kind::kQuick)) return Refuse();
  open_ = admission.Take(Admission::Kind::kQuick, {.calls = 1});
  return absl::OkStatus();
}

absl::Status Call::Classify(Admission::Kind kind) {
  if (std::exchange(kind_, kind) == kind) return absl::OkStatus();
  if (is_first_request() && env().admission.IsFull(kind)) return Refuse();
  if (const std::shared_ptr<Request> request = request_.lock()) {
    request->held = env().admission.Take(kind, {.bytes = request_bytes_});
  }
  return absl::OkStatus();
}

void Call::Accept(int64_t bytes, Parse parse, Accepted accepted) {
  ++requests_;
  request_.reset();
  is_large_ = bytes > kMostQuickBytes;
  const auto request = std::make_shared<Request>();
  const absl::Status status = UnlessOutOfMemory([&] {
    if (is_large_) RETURN_IF_ERROR(Classify(Admission::Kind::kBulk));
    request->message = prototype_.New(&request->arena);
    const bool parsed = parse(*request->message);
    if (request->arena.SpaceAllocated() > kMostParsedBytes) {
      return absl::ResourceExhaustedError(
          "the request takes more than 256 MiB once parsed; send fewer records, or a batch");
    }
    return parsed ? absl::OkStatus()
                  : Invalid("the message is not a valid ", prototype_.GetDescriptor()->name(),
                            "; are its strings UTF-8?");
  });
  if (!status.ok()) return std::move(accepted)(status);
  request_ = request;
  request_bytes_ = bytes + request->arena.SpaceAllocated();
  request->held = env().admission.Take(kind_, {.bytes = request_bytes_});
  AcceptParsed(request, std::move(accepted));
}

void Call::RunSlowly(Scheduler& scheduler, absl::AnyInvocable<absl::Status() &&> task,
                     Accepted then) {
  scheduler.Post([this, task = std::move(task), then = std::move(then),
                  ticket = env().admission.Take(Admission::Kind::kBulk,
                                                {kSlowTaskNanoseconds})]() mutable {
    const absl::Status status = cancelled() ? absl::CancelledError("the call was cancelled")
                                            : UnlessOutOfMemory([&] { return std::move(task)(); });
    task = nullptr;
    ticket = {};
    std::move(then)(status);
  });
}

bool Call::MustWait(Admission::Wake wake) const {
  auto post = [&devices = env().resources.devices,
               wake = std::move(wake)](Admission::Ticket room) mutable {
    devices.Post([wake = std::move(wake), room = std::move(room)]() mutable {
      std::move(wake)(std::move(room));
    });
  };
  return requests_ > 0 && env().admission.WaitIfFull(kind_, request_bytes_, std::move(post));
}

void Call::End(const absl::Status& status) const {
  env().Record(setting_.method, setting_.caller, model_id(), status.code(), start_, refused_);
}

}  // namespace understory
