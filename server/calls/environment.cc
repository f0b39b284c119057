#include "server/calls/environment.h"

#include "absl/strings/str_format.h"
#include "server/scheduler/overload.h"

namespace understory {

void CallEnvironment::Record(std::string_view method, const Caller& caller,
                             const v1::ModelVersion* model, const absl::Status& status,
                             std::chrono::steady_clock::time_point start) const {
  const absl::StatusCode code = status.code();
  const bool refused = RetryDelay(status).has_value();
  const std::string name = model == nullptr ? "" : model->name();
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  metrics.RecordCall(name, method, code, taken.count());
  if (refused) metrics.RecordRefusal();
  if (!options.log_calls && (code == absl::StatusCode::kOk || refused)) return;
  const std::string outcome = absl::StatusCodeToString(code);
  const std::string version = name.empty() ? "" : absl::StrCat(model->version());
  log({code == absl::StatusCode::kOk ? LogLine::Level::kInfo : LogLine::Level::kWarning,
       "call",
       absl::StrCat(method, name.empty() ? "" : absl::StrCat(" ", name, ":", version), ": ",
                    outcome),
       {{"method", std::string(method)},
        {"model", name},
        {"version", version},
        {"code", outcome},
        {"seconds", absl::StrFormat("%.6f", taken.count())},
        {"request_id", caller.request_id},
        {"traceparent", caller.traceparent}}});
}

void CallEnvironment::FreePreparedMemory() const {
  for (const auto& model : repository.PinAll(std::nullopt)) {
    if (model->has_trees()) model->scorer().ForgetExplainers(absl::ZeroDuration());
  }
  admission.FreePreparedMemory();
}

}  // namespace understory
