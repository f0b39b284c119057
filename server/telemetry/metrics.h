// The server's Prometheus metrics. Safe to use concurrently.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "server/telemetry/state.h"

namespace understory {

// Label values come from the server and its repository, never from a caller. The number of
// models that have series of their own is bounded, and the rest go by the name ":other".
class Metrics {
 public:
  Metrics();
  ~Metrics();

  // Returns the recorded metrics and those that `state` gives, in Prometheus' text format.
  std::string Scrape(const ServerState& state) const;

  // `model` is empty if the call named none that exists.
  void RecordCall(const std::string& model, std::string_view method, absl::StatusCode code,
                  double seconds);
  void RecordRows(const std::string& model, std::string_view method, int64_t rows);
  void RecordStages(const std::string& model, bool on_gpu, std::chrono::nanoseconds queue,
                    std::chrono::nanoseconds transfer, std::chrono::nanoseconds compute);
  void RecordBatch(int64_t rows, bool on_gpu);
  void RecordRefusal();
  // The server made room by ending a stalled call, or by closing a connection that uploaded too
  // much.
  void RecordEviction(bool of_connection);
  void RecordLoad(const std::string& model);
  void RecordFailedLoad(const std::string& model);
  void RecordMismatch(const std::string& model);
  void RecordGpuFailure(bool fatal);

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace understory
