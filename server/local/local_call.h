// A call from within the process. It carries the same messages as gRPC does, as bytes, and the
// caller's thread takes the place of the transport's by calling Step in a loop.
#pragma once

#include <chrono>
#include <condition_variable>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "server/calls/stream.h"

namespace understory {

// One thread at a time may use it. Work in flight keeps it alive, so end with Abandon.
class LocalCall final : public Stream {
 public:
  enum class Wait : uint8_t { kForRequest, kForWork };
  // What the call is waiting for, or its next reply, or how it ended.
  using Event = std::variant<Wait, std::string, absl::Status>;

  using Stream::Stream;

  // Takes the request, which a call is ready for at its start and after kForRequest; an empty one
  // ends the requests. It then waits for an event, and gives kForWork if `patience` runs out.
  Event Step(std::optional<std::string_view> request, std::chrono::milliseconds patience);

  // Stops any work at its next pause, and drops its replies.
  void Abandon();

 private:
  void Read() override;
  bool Write(const google::protobuf::Message& reply) override;
  void Close(const absl::Status& status) override;

  void Send(std::string_view request);
  Event Await(Mutex::Time deadline);

  bool answered_ = false;  // A unary call is over with its reply.
  Mutex mutex_;
  std::condition_variable changed_;
  bool wants_request_ ABSL_GUARDED_BY(mutex_) = false;
  bool abandoned_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<std::string> reply_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace understory
