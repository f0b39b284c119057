#include "server/local/local_call.h"

#include <utility>

namespace understory {

LocalCall::Event LocalCall::Step(std::optional<std::string_view> request,
                                 std::chrono::milliseconds patience) {
  if (request) Send(*request);
  Event event = Await(Mutex::Time::clock::now() + patience);
  if (!std::holds_alternative<std::string>(event)) return event;
  answered_ = call().is_unary();
  if (!answered_) ReplyWritten(true);
  return event;
}

void LocalCall::Send(std::string_view request) {
  {
    const MutexLock lock(mutex_);
    if (!std::exchange(wants_request_, false)) return;  // It has closed.
  }
  if (request.empty()) return RequestsEnded();
  RequestArrived(std::ssize(request), [&](google::protobuf::Message& message, Call::MayGrow) {
    return Parsed(message.ParseFromString(request), message);
  });
}

// A request goes before a reply, so that the threads have work while the caller stores that.
LocalCall::Event LocalCall::Await(Mutex::Time deadline) {
  const MutexLock lock(mutex_);
  const auto asks = [&]() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return wants_request_ && !call().is_unary();
  };
  while (!end_ && !reply_ && !asks()) {
    if (!mutex_.Wait(changed_, deadline)) return Wait::kForWork;
  }
  if (end_) return *end_;
  if (asks()) return Wait::kForRequest;
  return *std::exchange(reply_, std::nullopt);
}

void LocalCall::Abandon() {
  if (answered_) return;
  {
    const MutexLock lock(mutex_);
    abandoned_ = true;
  }
  ReplyWritten(false);
}

void LocalCall::Read() {
  const MutexLock lock(mutex_);
  wants_request_ = true;
  if (!call().is_unary()) changed_.notify_one();
}

bool LocalCall::Write(const google::protobuf::Message& reply) {
  std::string bytes = reply.SerializeAsString();
  const MutexLock lock(mutex_);
  if (abandoned_) return true;
  reply_ = std::move(bytes);
  changed_.notify_one();
  return false;
}

void LocalCall::Close(const absl::Status& status) {
  const MutexLock lock(mutex_);
  end_ = status;
  wants_request_ = false;
  changed_.notify_one();
}

}  // namespace understory
