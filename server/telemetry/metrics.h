// The server's Prometheus metrics. Safe to use concurrently.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace understory {

// Label values come from the server and its repository, never from a caller.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  // Serves /metrics at HOST:PORT, and returns the port.
  absl::StatusOr<int> Expose(const std::string& address);

  // Records a call that ends now. `model` is empty if the call named none that exists.
  void RecordCall(const std::string& model, std::string_view method, absl::StatusCode code,
                  std::chrono::steady_clock::time_point start);
  void RecordRows(const std::string& model, std::string_view method, int64_t rows);

  void RecordLoad(const std::string& model, uint32_t version, const std::string& device,
                  bool self_check_mismatch);
  void RecordFailedLoad(const std::string& model, bool self_check_mismatch);

 private:
  struct Families;
  std::unique_ptr<Families> families_;
};

}  // namespace understory
