// Tells the operator what happens in a running server, through its log and its metrics.
// docs/reference/server.md lists the events. Calls are reported by CallEnvironment::Record.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "server/calls/caller.h"
#include "server/decisions/decision_log.h"
#include "server/repository/loader.h"
#include "server/telemetry/log.h"
#include "server/telemetry/metrics.h"

namespace understory {

// Safe to use concurrently. Keeps a reference to the metrics.
class Reporter {
 public:
  // Without `logs_loads`, a load that went well is counted but not logged.
  Reporter(Log log, Metrics& metrics, bool logs_loads)
      : log_(std::move(log)), metrics_(metrics), logs_loads_(logs_loads) {}

  // See Devices::FallBack. A shortage of memory is logged at most once a minute.
  void GpuFailed(const absl::Status& failure, std::string_view model, bool gpu_required);
  // See Admission.
  void StalledCallEnded(const Caller& caller);
  // See UploadMeter.
  void UploaderClosed();
  void ModelsChanged(const LoadEvent& event);
  // Takes the outcome of reading the folder of models, and logs it if it is an error.
  void FolderListed(const absl::Status& status) const;

 private:
  const Log log_;
  Metrics& metrics_;
  const bool logs_loads_;
  std::atomic<int64_t> last_warned_minute_ = 0;
};

// Notes a version that came or went, or a label that moved. Other events change no answer.
void RecordLoadEvent(const LoadEvent& event, DecisionLog& decisions);

}  // namespace understory
