#include "server/calls/call.h"

#include <algorithm>
#include <utility>

#include "models/base/status.h"
#include "server/scheduler/overload.h"

namespace understory {
namespace {

constexpr int64_t kMostQuickBytes = 512 << 10;
constexpr int64_t kFirstArenaBytes = 16 << 10;
constexpr int64_t kSlowTaskNanoseconds = 50'000'000;

}  // namespace

absl::Status Parsed(bool is_valid, const google::protobuf::Message& message) {
  if (is_valid) return absl::OkStatus();
  return Invalid("the message is not a valid ", message.GetDescriptor()->name(),
                 "; are its strings UTF-8?");
}

absl::Status Call::Admit() {
  ASSIGN_OR_RETURN(open_, env().admission.Open(holder_));
  return absl::OkStatus();
}

absl::Status Call::Claim(Admission::Kind kind, int64_t more) {
  Admission& admission = env().admission;
  request_bytes_ += more;
  const bool is_large = request_bytes_ > std::min(kMostQuickBytes, admission.limit().bytes / 16);
  kind_ = is_large ? Admission::Kind::kBulk : kind;
  return admission.Resize(request_.lock()->held, holder_, kind_, request_bytes_,
                          is_first_request());
}

void Call::Accept(int64_t bytes, Parse parse, Accepted accepted) {
  ++requests_;
  const auto request = std::make_shared<Request>();
  request_ = request;
  request_bytes_ = 0;
  absl::Status room = Claim(Admission::Kind::kQuick, bytes + kFirstArenaBytes);
  uint64_t arena_bytes = kFirstArenaBytes;
  const auto may_grow = [&] {
    const uint64_t now = request->arena.SpaceAllocated();
    if (now > kMostParsedBytes) {
      room.Update(absl::ResourceExhaustedError(
          "the request takes more than 256 MiB once parsed; send fewer records, or a batch"));
    }
    if (room.ok() && now > arena_bytes) room = Claim(kind_, now - std::exchange(arena_bytes, now));
    return room.ok();
  };
  const absl::Status status = UnlessOutOfMemory([&] {
    RETURN_IF_ERROR(room);
    request->message = prototype_.New(&request->arena);
    absl::Status parsed = parse(*request->message, may_grow);
    return may_grow() ? parsed : room;
  });
  if (!status.ok()) return std::move(accepted)(status);
  AcceptParsed(request, std::move(accepted));
}

void Call::RunSlowly(TaskThread& thread, double nanoseconds,
                     absl::AnyInvocable<absl::Status() &&> task, Accepted then) {
  auto run = [this, task = std::move(task), then = std::move(then),
              ticket = Take({kSlowTaskNanoseconds})]() mutable {
    const absl::Status status = cancelled() ? absl::CancelledError("the call was cancelled")
                                            : UnlessOutOfMemory([&] { return std::move(task)(); });
    task = nullptr;
    ticket = {};
    std::move(then)(status);
  };
  thread.Post(std::move(run), nanoseconds, caller().connection);
}

void Call::Prepare(double nanoseconds, absl::AnyInvocable<absl::Status(GoOn)> task, Accepted then) {
  auto try_twice = [this, task = std::move(task)]() mutable {
    const auto go_on = [this] {
      env().preparing.RunShorter();
      if (env().draining) return absl::UnavailableError("the server is stopping");
      return cancelled() ? absl::CancelledError("the call was cancelled") : absl::OkStatus();
    };
    absl::Status status = task(go_on);
    if (!RetryDelay(status)) return status;
    env().FreePreparedMemory();
    return task(go_on);
  };
  RunSlowly(env().preparing, nanoseconds, std::move(try_twice), std::move(then));
}

bool Call::MustWait(Admission::Wake wake) const {
  auto post = [&devices = env().resources.devices,
               wake = std::move(wake)](Admission::Ticket room) mutable {
    devices.Post([wake = std::move(wake), room = std::move(room)]() mutable {
      std::move(wake)(std::move(room));
    });
  };
  return requests_ > 0 &&
         env().admission.WaitIfFull(holder_, kind_, request_bytes_, std::move(post));
}

void Call::End(const absl::Status& status) const {
  if (model() != nullptr) {
    const auto time = std::chrono::steady_clock::now() - start_;
    model()->traffic().AddCall(status, is_unary() ? std::optional(time) : std::nullopt);
  }
  env().Record(setting_.method, caller(), model_id(),
               holder_->was_ended() ? absl::AbortedError("") : status, start_);
}

}  // namespace understory
