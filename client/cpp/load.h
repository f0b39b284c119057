// A load generator: it sends unary calls to a server for a fixed time, and reports their latencies.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cpp/connection.h"

namespace understory {

struct LoadPlan {
  std::string method;  // Such as "/understory.v1.InferenceService/Explain".
  absl::Duration duration = absl::Seconds(10);
  absl::Duration timeout = absl::Seconds(30);  // For each call.
  // Calls a second, whatever the server does. If it is 0, each of `concurrency` callers makes its
  // next call when its last has ended.
  double rate = 0;
  int concurrency = 1;
};

struct LoadReport {
  // Returns a latency by nearest rank, such as the median for 0.5. Some call must have succeeded.
  double Percentile(double share) const;

  double seconds = 0;            // Until the last call ended.
  std::vector<float> latencies;  // Of the successful calls, in seconds, sorted.
  std::map<absl::StatusCode, int64_t> failures;
  absl::Status first_failure;
  // At a fixed rate, the calls that were skipped because too many were open or the sender was late.
  int64_t unsent = 0;
};

// Sends the serialized requests in turn. At a fixed rate a call is timed from when it was due, so
// that a stall counts against every call that it held up.
LoadReport GenerateLoad(const Connection& connection, std::span<const std::string> requests,
                        const LoadPlan& plan);

}  // namespace understory
