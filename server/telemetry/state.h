// The metrics that are read from the server afresh at each scrape, so that the series of a model
// vanish when it is unloaded.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/telemetry/drift_totals.h"
#include "server/telemetry/traffic.h"

namespace prometheus {
class Registry;
}  // namespace prometheus

namespace understory {

struct Build {
  std::string version;
  std::string commit;
};

struct ServerState {
  struct Version {
    std::string name;
    uint32_t number = 0;  // 0 stands for a fault in the model's folder or its labels.json.
    std::string device;   // Empty unless it is being served.
    bool broken = false;
    bool is_current = false;  // It is its model's default, or a label stands for it.
    int64_t resident_bytes = 0;
    std::optional<DriftTotals> drift;
    TrafficTotals traffic;
  };

  struct Queue {
    double seconds = 0;
    int64_t bytes = 0;
  };

  Build build;
  std::string cpu;
  std::string gpu;  // Empty without one.
  std::vector<Version> versions;
  bool ready = false;
  bool gpu_lost = false;
  bool decisions_failing = false;
  int64_t decision_bytes = 0;
  int64_t model_bytes = 0;
  int64_t working_bytes = 0;
  int64_t prepared_bytes = 0;
  int64_t limit_bytes = 0;
  int64_t gpu_bytes = 0;
  int64_t most_drift_series = 0;
  int64_t open_calls = 0;
  Queue queues[2];  // For quick calls, and then for bulk ones.
};

// Adds the state, and the process's own figures, to an empty registry.
void Publish(const ServerState& state, prometheus::Registry& registry);

}  // namespace understory
