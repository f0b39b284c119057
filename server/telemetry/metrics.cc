#include "server/telemetry/metrics.h"

#include <set>

#include "absl/strings/str_cat.h"
#include "models/base/mutex.h"
#include "prometheus/counter.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "prometheus/text_serializer.h"

namespace understory {

// Bounds the values of the label `model`. The first `most` models that are seen keep their names,
// and all later ones share ":other".
class ModelLabels {
 public:
  explicit ModelLabels(size_t most) : most_(most) {}

  std::string operator()(const std::string& model) {
    const MutexLock lock(mutex_);
    if (named_.size() < most_ && !model.empty()) named_.insert(model);
    return model.empty() || named_.contains(model) ? model : ":other";  // No name has a colon.
  }

 private:
  const size_t most_;
  Mutex mutex_;
  std::set<std::string> named_ ABSL_GUARDED_BY(mutex_);
};

struct Metrics::Families {
  using Counters = prometheus::Family<prometheus::Counter>;
  using Histograms = prometheus::Family<prometheus::Histogram>;

  Histograms& AddHistograms(const char* name, const char* help) const {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(*registry);
  }
  Counters& AddCounters(const char* name, const char* help) const {
    return prometheus::BuildCounter().Name(name).Help(help).Register(*registry);
  }

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  Counters& requests =
      AddCounters("understory_requests_total", "Calls that have ended, by gRPC code.");
  Counters& errors =
      AddCounters("understory_errors_total", "Calls that ended with any code but OK.");
  Counters& rows = AddCounters("understory_rows_total", "Rows answered.");
  prometheus::Counter& refusals =
      AddCounters("understory_refusals_total", "Calls turned away because the server was full.")
          .Add({});
  Counters& evictions = AddCounters("understory_evictions_total",
                                    "Calls and connections that were ended to make room.");
  Counters& loads = AddCounters("understory_loads_total", "Versions that were loaded.");
  Counters& load_failures =
      AddCounters("understory_load_failures_total", "Attempts to load that failed.");
  Counters& mismatches =
      AddCounters("understory_self_check_mismatches_total",
                  "Times that the GPU's answers differed from the CPU's in a check.");
  Counters& gpu_failures =
      AddCounters("understory_gpu_failures_total", "Failed uses of the GPU, by cause.");
  Histograms& durations =
      AddHistograms("understory_request_duration_seconds", "From a call's start to its end.");
  Histograms& stages = AddHistograms("understory_stage_duration_seconds",
                                     "Where the time of each request, or piece of one, went.");
  Histograms& batches =
      AddHistograms("understory_batch_rows", "The rows in each run of the kernels.");
  ModelLabels counter_label{1000};
  ModelLabels histogram_label{32};  // Fewer, because each histogram is twenty series.
  const prometheus::Histogram::BucketBoundaries seconds = {
      0.00001, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01,
      0.025,   0.05,    0.1,    0.25,    1,      5,     30,     300};
  const prometheus::Histogram::BucketBoundaries sizes = {1,  2,   4,    8,    16,    32,
                                                         64, 256, 1024, 4096, 16384, 65536};
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {
  // Prometheus sees no increase in a series' first value, so rare events start with a zero.
  for (const char* cause : {"fatal", "memory"}) families_->gpu_failures.Add({{"cause", cause}});
  for (const char* cause : {"stalled", "upload"}) families_->evictions.Add({{"cause", cause}});
}

Metrics::~Metrics() = default;

std::string Metrics::Scrape(const ServerState& state) const {
  prometheus::Registry of_state;
  Publish(state, of_state);
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(families_->registry->Collect()) +
         serializer.Serialize(of_state.Collect());
}

void Metrics::RecordCall(const std::string& model, std::string_view method, absl::StatusCode code,
                         double seconds) {
  prometheus::Labels labels = {{"model", families_->histogram_label(model)},
                               {"method", std::string(method)}};
  families_->durations.Add(labels, families_->seconds).Observe(seconds);
  labels["model"] = families_->counter_label(model);
  families_->errors.Add(labels).Increment(code == absl::StatusCode::kOk ? 0 : 1);
  labels["code"] = absl::StatusCodeToString(code);
  families_->requests.Add(labels).Increment();
}

void Metrics::RecordRows(const std::string& model, std::string_view method, int64_t rows) {
  families_->rows.Add({{"model", families_->counter_label(model)}, {"method", std::string(method)}})
      .Increment(rows);
}

void Metrics::RecordStages(const std::string& model, bool on_gpu, std::chrono::nanoseconds queue,
                           std::chrono::nanoseconds transfer, std::chrono::nanoseconds compute) {
  prometheus::Labels labels = {{"model", families_->histogram_label(model)},
                               {"device", on_gpu ? "gpu" : "cpu"}};
  for (const auto& [stage, time] :
       {std::pair("queue", queue), {"transfer", transfer}, {"compute", compute}}) {
    labels["stage"] = stage;
    families_->stages.Add(labels, families_->seconds).Observe(time.count() / 1e9);
  }
}

void Metrics::RecordBatch(int64_t rows, bool on_gpu) {
  families_->batches.Add({{"device", on_gpu ? "gpu" : "cpu"}}, families_->sizes).Observe(rows);
}

void Metrics::RecordRefusal() { families_->refusals.Increment(); }

void Metrics::RecordEviction(bool of_connection) {
  families_->evictions.Add({{"cause", of_connection ? "upload" : "stalled"}}).Increment();
}

void Metrics::RecordLoad(const std::string& model) {
  const prometheus::Labels labels = {{"model", families_->counter_label(model)}};
  families_->loads.Add(labels).Increment();
  // These start at zero, so that Prometheus sees their first rise.
  families_->load_failures.Add(labels);
  families_->mismatches.Add(labels);
}

void Metrics::RecordFailedLoad(const std::string& model) {
  families_->load_failures.Add({{"model", families_->counter_label(model)}}).Increment();
}

void Metrics::RecordMismatch(const std::string& model) {
  families_->mismatches.Add({{"model", families_->counter_label(model)}}).Increment();
}

void Metrics::RecordGpuFailure(bool fatal) {
  families_->gpu_failures.Add({{"cause", fatal ? "fatal" : "memory"}}).Increment();
}

}  // namespace understory
