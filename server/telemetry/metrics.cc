#include "server/telemetry/metrics.h"

#include <exception>
#include <optional>

#include "absl/strings/str_cat.h"
#include "prometheus/counter.h"
#include "prometheus/exposer.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace understory {

struct Metrics::Families {
  using Counters = prometheus::Family<prometheus::Counter>;

  Counters& AddCounters(const char* name, const char* help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry);
  }

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  Counters& requests =
      AddCounters("understory_requests_total", "Calls that have ended, by gRPC code.");
  Counters& errors =
      AddCounters("understory_errors_total", "Calls that ended with any code but OK.");
  Counters& rows = AddCounters("understory_rows_total", "Rows answered.");
  Counters& load_failures =
      AddCounters("understory_load_failures_total", "Versions that failed to load.");
  Counters& mismatches = AddCounters("understory_self_check_mismatches_total",
                                     "Versions whose GPU answers differed from the CPU's at load.");
  prometheus::Family<prometheus::Histogram>& durations =
      prometheus::BuildHistogram()
          .Name("understory_request_duration_seconds")
          .Help("From a call's start to its end.")
          .Register(*registry);
  prometheus::Family<prometheus::Gauge>& models =
      prometheus::BuildGauge()
          .Name("understory_model_info")
          .Help("1 for each version that is served, with its device.")
          .Register(*registry);
  const prometheus::Histogram::BucketBoundaries buckets = {
      0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 300};
  std::optional<prometheus::Exposer> exposer;
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {}
Metrics::~Metrics() = default;

absl::StatusOr<int> Metrics::Expose(const std::string& address) {
  try {
    prometheus::Exposer& exposer = families_->exposer.emplace(address);
    exposer.RegisterCollectable(families_->registry);
    return exposer.GetListeningPorts().at(0);
  } catch (const std::exception&) {
    return absl::UnavailableError(
        absl::StrCat("cannot serve metrics on ", address,
                     "; if the port is in use, choose another with --metrics"));
  }
}

void Metrics::RecordCall(const std::string& model, std::string_view method, absl::StatusCode code,
                         std::chrono::steady_clock::time_point start) {
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  prometheus::Labels labels = {{"model", model}, {"method", std::string(method)}};
  families_->durations.Add(labels, families_->buckets).Observe(taken.count());
  families_->errors.Add(labels).Increment(code == absl::StatusCode::kOk ? 0 : 1);
  labels["code"] = absl::StatusCodeToString(code);
  families_->requests.Add(labels).Increment();
}

void Metrics::RecordRows(const std::string& model, std::string_view method, int64_t rows) {
  families_->rows.Add({{"model", model}, {"method", std::string(method)}}).Increment(rows);
}

void Metrics::RecordLoad(const std::string& model, uint32_t version, const std::string& device,
                         bool self_check_mismatch) {
  families_->models.Add({{"model", model}, {"version", absl::StrCat(version)}, {"device", device}})
      .Set(1);
  families_->load_failures.Add({{"model", model}});
  families_->mismatches.Add({{"model", model}}).Increment(self_check_mismatch ? 1 : 0);
}

void Metrics::RecordFailedLoad(const std::string& model, bool self_check_mismatch) {
  families_->load_failures.Add({{"model", model}}).Increment();
  families_->mismatches.Add({{"model", model}}).Increment(self_check_mismatch ? 1 : 0);
}

}  // namespace understory
