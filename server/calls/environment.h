// The parts of the server that calls use. All of them outlive every call.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "server/calls/admission.h"
#include "server/options.h"
#include "server/repository/repository.h"
#include "server/scheduler/task_thread.h"
#include "server/telemetry/log.h"
#include "server/telemetry/metrics.h"

namespace understory {

class DecisionLog;
class Shadows;

struct CallEnvironment {
  // Counts a call that ends now, and logs it if it failed for a cause other than overload. `model`
  // is null if it named none that is served. A message may quote a row, so none is logged.
  void Record(std::string_view method, const Caller& caller, const v1::ModelVersion* model,
              const absl::Status& status, std::chrono::steady_clock::time_point start) const;

  // For when Resources::prepared is short: drops every cached explainer, and ends a stalled call.
  void FreePreparedMemory() const;

  const ServerOptions& options;
  const Repository& repository;
  Admission& admission;
  Resources resources;
  TaskThread& preparing;  // For the backgrounds, pairs and states that come with a request.
  TaskThread& fitting;
  Metrics& metrics;
  Log log = [](const LogLine&) {};
  std::shared_ptr<Budget> fit_memory;
  DecisionLog* decisions = nullptr;  // Null unless there is one.
  Shadows* shadows = nullptr;        // Null if there can be no labels.
  // The most work in a unary call of several rows. One with more is told to use a stream.
  double most_unary_seconds = options.max_work_seconds;
  std::atomic<bool> draining = false;
};

}  // namespace understory
