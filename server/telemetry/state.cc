#include "server/telemetry/state.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_cat.h"
#include "prometheus/counter.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

namespace understory {
namespace {

using prometheus::Labels;

const time_t kStartTime = std::time(nullptr);

int64_t EntriesIn(const char* folder) {
  int64_t count = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator it(folder, error), end; !error && it != end;
       it.increment(error)) {
    ++count;
  }
  return count;
}

Labels With(Labels labels, const char* name, const std::string& value) {
  labels[name] = value;
  return labels;
}

// How many series Publisher::AddDrift makes of these totals.
int64_t SeriesIn(const DriftTotals& drift) {
  size_t series = 2 + drift.contributions.size();
  for (const DriftTotals::Column& column : drift.columns) series += 2 + 3 * column.bins.size();
  for (const DriftTotals::Output& output : drift.outputs) {
    series += 2 + output.predictions.counts.size();
  }
  return series;
}

// Returns the versions from the highest rank to the lowest.
template <typename Rank>
std::vector<const ServerState::Version*> Ranked(const ServerState& state, Rank rank) {
  std::vector<const ServerState::Version*> versions;
  versions.reserve(state.versions.size());
  for (const ServerState::Version& version : state.versions) versions.push_back(&version);
  std::ranges::stable_sort(versions, std::greater(), rank);
  return versions;
}

Labels LabelsOf(const ServerState::Version& version) {
  return {{"model", version.name}, {"version", absl::StrCat(version.number)}};
}

class Publisher {
 public:
  explicit Publisher(prometheus::Registry& registry) : registry_(registry) {}

  void AddServer(const ServerState& state) {
    Gauge("understory_build_info", "1, with what was built and what it runs on.",
          {{"version", state.build.version},
           {"commit", state.build.commit},
           {"cpu", state.cpu},
           {"gpu", state.gpu}},
          1);
    Gauge("understory_gpu_lost", "1 after a fatal CUDA error.", {}, state.gpu_lost ? 1 : 0);
    Gauge("understory_gpu_memory_bytes", "GPU memory that the server has allocated.", {},
          state.gpu_bytes);
    Gauge("understory_model_memory_bytes", "Host memory that models hold.", {}, state.model_bytes);
    Gauge("understory_working_memory_bytes",
          "Host memory that compute threads have reserved, and pinned buffers.", {},
          state.working_bytes);
    Gauge("understory_prepared_memory_bytes",
          "Host memory for callers' backgrounds, pairs and fits.", {}, state.prepared_bytes);
    Gauge("understory_memory_limit_bytes", "The host memory that the server keeps within.", {},
          state.limit_bytes);
    Gauge("understory_ready", "1 while the server says that it is ready.", {}, state.ready ? 1 : 0);
    Gauge("understory_decision_log_failing",
          "1 while calls are refused because the decision log cannot be written.", {},
          state.decisions_failing ? 1 : 0);
    Counter("understory_decision_log_bytes_total", "What the decision log has committed.", {},
            state.decision_bytes);
    Gauge("understory_open_calls", "Calls that have begun and not ended.", {}, state.open_calls);
    for (const int i : {0, 1}) {
      const Labels labels = {{"kind", i == 0 ? "quick" : "bulk"}};
      Gauge("understory_queue_work_seconds", "Estimated work that is queued or running.", labels,
            state.queues[i].seconds);
      Gauge("understory_queue_bytes", "Requests and replies that are held.", labels,
            state.queues[i].bytes);
    }
  }

  // The figures that come from /proc are zero where it is not mounted.
  void AddProcess() {
    int64_t virtual_pages = 0;
    int64_t resident_pages = 0;
    std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
    const int64_t page = sysconf(_SC_PAGESIZE);
    rlimit files = {};
    getrlimit(RLIMIT_NOFILE, &files);
    Counter("process_cpu_seconds_total", "User and system time.", {},
            1.0 * std::clock() / CLOCKS_PER_SEC);
    Gauge("process_resident_memory_bytes", "Resident memory.", {}, resident_pages * page);
    Gauge("process_virtual_memory_bytes", "Address space.", {}, virtual_pages * page);
    Gauge("process_open_fds", "Open file descriptors.", {}, EntriesIn("/proc/self/fd"));
    Gauge("process_max_fds", "The limit on open file descriptors.", {}, files.rlim_cur);
    Gauge("process_threads", "Threads.", {}, EntriesIn("/proc/self/task"));
    Gauge("process_start_time_seconds", "When it started, since 1970.", {}, kStartTime);
  }

  void AddVersion(const ServerState::Version& version) {
    const Labels labels = LabelsOf(version);
    if (version.broken) {
      Gauge(
          "understory_model_broken",
          "1 for each version whose files fail to load. Version 0 is the model's folder or labels.",
          labels, 1);
    }
    if (version.device.empty()) return;
    Gauge("understory_model_info", "1 for each version that is served, with its device.",
          With(labels, "device", version.device), 1);
    Gauge("understory_model_resident_bytes", "Host memory that a version holds.", labels,
          version.resident_bytes);
  }

  void AddTrafficOfBusiest(const ServerState& state) {
    constexpr size_t kMostVersions = 32;
    auto versions = Ranked(state, [](const ServerState::Version* version) {
      return version->traffic.calls + version->traffic.shadowed + version->traffic.failed;
    });
    versions.resize(std::min(versions.size(), kMostVersions));
    for (const auto* version : versions) AddTraffic(version->traffic, LabelsOf(*version));
  }

  // The current versions come first, and then the busiest.
  void AddDriftThatFits(const ServerState& state) {
    const auto versions = Ranked(state, [](const ServerState::Version* version) {
      return std::pair(version->is_current, version->drift ? version->drift->rows : 0);
    });
    int64_t room = state.most_drift_series;
    int64_t left_out = 0;
    for (const ServerState::Version* version : versions) {
      if (!version->drift) continue;
      if (const int64_t series = SeriesIn(*version->drift); series <= room) {
        room -= series;
        AddDrift(*version->drift, LabelsOf(*version));
      } else {
        ++left_out;
      }
    }
    Gauge("understory_unwatched_versions", "Versions whose drift did not fit in --watch-series.",
          {}, left_out);
  }

 private:
  void AddTraffic(const TrafficTotals& traffic, const Labels& labels) {
    if (traffic.calls > 0) {
      Counter("understory_version_calls_total", "Calls with rows that reached a version.", labels,
              traffic.calls);
      Counter("understory_version_errors_total", "Calls with rows that a version failed.", labels,
              traffic.errors);
      Histogram("understory_version_call_seconds", "The time of a version's unary calls.", labels,
                traffic.seconds);
    }
    if (traffic.shadowed + traffic.dropped + traffic.failed == 0) return;
    for (const auto& [outcome, rows] : {std::pair("same", traffic.shadowed - traffic.changed),
                                        {"changed", traffic.changed},
                                        {"dropped", traffic.dropped},
                                        {"failed", traffic.failed}}) {
      Counter("understory_shadow_rows_total", "Rows that were drawn for a shadow, by outcome.",
              With(labels, "outcome", outcome), rows);
    }
    Histogram("understory_shadow_difference",
              "How far a shadow's predictions were from those that were sent.", labels,
              traffic.differences);
  }

  void AddDrift(const DriftTotals& drift, const Labels& labels) {
    Counter("understory_watched_rows_total", "Rows that the column metrics describe.", labels,
            drift.rows);
    Counter("understory_watched_explanations_total", "Watched rows whose contributions were added.",
            labels, drift.explained_rows);
    for (const DriftTotals::Column& column : drift.columns) {
      AddColumn(column, With(labels, "column", column.name));
    }
    for (const auto& [name, sum] : drift.contributions) {
      Counter("understory_column_contribution_total",
              "The magnitude of a column's contribution, summed over watched explanations.",
              With(labels, "column", name), sum);
    }
    for (const auto& [name, predictions] : drift.outputs) {
      Histogram("understory_prediction", "The watched rows' predictions.",
                With(labels, "output", name), predictions);
    }
  }

  void AddColumn(const DriftTotals::Column& column, const Labels& labels) {
    Counter("understory_column_missing_total", "Watched rows in which a column was missing.",
            labels, column.missing);
    Counter("understory_column_unseen_total", "Watched rows with a category unseen in training.",
            labels, column.unseen);
    for (size_t i = 0; i < column.bins.size(); ++i) {
      const DriftTotals::Bin& bin = column.bins[i];
      const Labels own = With(labels, "bin", bin.name);
      Counter("understory_column_bin_rows_total", "Watched rows in each bin of a column.", own,
              bin.rows);
      Gauge("understory_column_bin_training_share", "The share of training rows in each bin.", own,
            bin.training_share);
      // A label would be cheaper, but would break queries that add up a column `without (bin)`.
      Gauge("understory_column_bin_position", "Each bin's place among its column's bins, from 0.",
            own, i);
    }
  }

  void Gauge(const char* name, const char* help, const Labels& labels, double value) {
    prometheus::BuildGauge().Name(name).Help(help).Register(registry_).Add(labels).Increment(value);
  }

  void Counter(const char* name, const char* help, const Labels& labels, double value) {
    auto& family = prometheus::BuildCounter().Name(name).Help(help).Register(registry_);
    family.Add(labels).Increment(value);
  }

  void Histogram(const char* name, const char* help, const Labels& labels,
                 const HistogramTotals& totals) {
    auto& family = prometheus::BuildHistogram().Name(name).Help(help).Register(registry_);
    if (family.Has(labels)) return;  // Two classes may have one name, and different edges.
    family.Add(labels, totals.edges).ObserveMultiple(totals.counts, totals.sum);
  }

  prometheus::Registry& registry_;
};

}  // namespace

void Publish(const ServerState& state, prometheus::Registry& registry) {
  Publisher publisher(registry);
  publisher.AddServer(state);
  publisher.AddProcess();
  for (const ServerState::Version& version : state.versions) publisher.AddVersion(version);
  publisher.AddTrafficOfBusiest(state);
  publisher.AddDriftThatFits(state);
}

}  // namespace understory
