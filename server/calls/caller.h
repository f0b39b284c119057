// What a transport knows about the other end of a call.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"

namespace understory {

// For ids and for spreading out retries. They are no secret.
uint64_t RandomBits();

struct Caller {
  // Takes the headers x-request-id and traceparent if they are well formed, and otherwise makes an
  // id up.
  static Caller Of(std::string_view id, std::string_view traceparent, std::string_view key,
                   std::string connection);

  // How the call is known in the log.
  std::string request_id;
  std::string traceparent;

  std::string connection;  // The same for all calls that share one.
  std::chrono::steady_clock::time_point deadline = std::chrono::steady_clock::time_point::max();

  // Chooses among a label's versions. It is the header understory-key, or else random.
  std::string key;
  std::string asked_for;  // The model as it was named, if the door has put a version in its place.
  // For the decision log; either may be empty.
  std::string token_name;
  std::string certificate;

  // For a stream that takes over from a broken one: the number of its first request's first row,
  // and that of the first row to answer.
  int64_t first_row = 0;
  int64_t resume_row = 0;

  // Ends the call at once, whatever it is waiting for. It is harmless once the call has ended.
  std::function<void(const absl::Status&)> abort = [](const absl::Status&) {};
};

}  // namespace understory
