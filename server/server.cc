#include "server/server.h"

#include <algorithm>
#include <thread>

#include "absl/time/clock.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "models/base/repeat.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "server/calls/shadows.h"
#include "server/decisions/decision_log.h"
#include "server/grpc/listeners.h"
#include "server/grpc/service.h"
#include "server/housekeeping.h"
#include "server/http_ports.h"
#include "server/reporter.h"
#include "server/scheduler/cpu_quota.h"
#include "server/triton/tensor_service.h"

namespace understory {
namespace {

using Level = LogLine::Level;
using Source = ServerSetup::Source;

absl::StatusOr<Devices::Options> FindDevices(const ServerOptions& options, const ServerSetup& setup,
                                             int threads, const MemoryBudgets& budgets) {
  Devices::Options devices{.cpu = cpu::OpenDevice(),
                           .gpu_required = options.device == DeviceChoice::kCuda,
                           .gpu_min_rows = options.gpu_min_rows,
                           .working_memory = budgets.working,
                           .threads = threads};
  if (options.device == DeviceChoice::kCpu) return devices;
  devices.gpu_memory = std::make_shared<Budget>(
      options.gpu_memory_mib > 0 ? options.gpu_memory_mib << 20 : INT64_MAX,
      "raise --gpu-memory-mib");
  absl::StatusOr<Device> gpu = setup.open_gpu(devices.gpu_memory, budgets.working);
  if (gpu.ok()) {
    devices.gpu = *std::move(gpu);
  } else if (devices.gpu_required) {
    return At(gpu.status(), "--device cuda");
  } else if (const bool lacks = cuda::LacksGpu(gpu.status());
             !lacks || setup.source == Source::kRepository) {
    setup.log({lacks ? Level::kInfo : Level::kWarning, "no_gpu",
               absl::StrCat(gpu.status().message(), "; using the CPU")});
  }
  return devices;
}

}  // namespace

// The members are at the end. Each uses only those declared before it, apart from callbacks into
// this struct, so they are destroyed in a safe order.
struct Server::Parts {
  Parts(ServerOptions flags, ServerSetup given, MemoryBudgets divided, Devices::Options found)
      : options(std::move(flags)),
        setup(std::move(given)),
        budgets(std::move(divided)),
        threads(found.threads),
        devices(WithReports(std::move(found))) {}

  ~Parts() {
    env.draining = true;
    loader.Stop();
    poller.request_stop();
    if (http_ports) http_ports->StartDrain();
    listeners.Drain([&](absl::Duration time) { admission.AwaitNoCalls(time); });
    http_ports.reset();
    // Cancelled work ends at its next pause, and needs the parts until then.
    while (!admission.AwaitNoCalls(absl::Seconds(1))) {
    }
  }

  Devices::Options WithReports(Devices::Options found) {
    found.on_gpu_failure = std::bind_front(&Parts::OnGpuFailure, this);
    found.on_batch = std::bind_front(&Metrics::RecordBatch, &metrics);
    return found;
  }

  void OnGpuFailure(const absl::Status& failure, std::string_view model) {
    if (absl::IsInternal(failure) && devices.options().gpu_required) listeners.SetDead();
    reporter.GpuFailed(failure, model, devices.options().gpu_required);
  }

  void CheckReadiness() {
    if (phase == Phase::kLoading) return;
    const MutexLock lock(readiness_mutex);
    absl::Status status = repository.CheckReady(phase == Phase::kNeverReady);
    if (status.ok()) phase = Phase::kHasBeenReady;
    if (decisions != nullptr) status.Update(decisions->status());
    if (!listeners.SetCanAnswer(status.ok())) return;
    setup.log(status.ok() ? LogLine{Level::kInfo, "ready", "ready"}
                          : LogLine{Level::kError, "not_ready",
                                    absl::StrCat("not ready: ", status.message())});
  }

  void Report(const LoadEvent& event) {
    if (decisions != nullptr) RecordLoadEvent(event, *decisions);
    reporter.ModelsChanged(event);
  }

  // What the gauges show at a scrape.
  ServerState Observe() const {
    ServerState state{.build = setup.build,
                      .cpu = devices.cpu().name,
                      .gpu = devices.gpu() != nullptr ? devices.gpu()->name : "",
                      .ready = listeners.is_ready(),
                      .gpu_lost = devices.gpu_lost(),
                      .decisions_failing = decisions != nullptr && !decisions->status().ok(),
                      .decision_bytes = decisions != nullptr ? decisions->committed_bytes() : 0,
                      .model_bytes = budgets.models->used(),
                      .working_bytes = budgets.working->used(),
                      .prepared_bytes = budgets.prepared->used(),
                      .limit_bytes = budgets.plan.total,
                      .gpu_bytes = devices.gpu_bytes(),
                      .most_drift_series = options.watch_series};
    for (const v1::ModelStatus& status : repository.Statuses()) {
      ServerState::Version& version =
          state.versions.emplace_back(status.model().name(), status.model().version());
      version.broken = !status.error().empty();
      const auto model = repository.Pin(absl::StrCat(version.name, ":", version.number));
      if (model.ok() && status.serving()) {
        version.device = (*model)->transformer().engines().gpu && devices.gpu() ? "gpu" : "cpu";
        version.resident_bytes = (*model)->resident_bytes();
        version.drift = (*model)->drift();
        version.traffic = (*model)->traffic().totals();
        version.is_current = !status.labels().empty() || repository.Pin(version.name) == model;
      }
    }
    for (const auto kind : {Admission::Kind::kQuick, Admission::Kind::kBulk}) {
      const Admission::Load load = admission.held(kind);
      state.queues[static_cast<int>(kind)] = {load.nanoseconds / 1e9, load.bytes};
      state.open_calls += load.calls;
    }
    return state;
  }

  ServedModel::Loaded ReadOne(const std::string& path, const v1::ModelVersion& id) const {
    const std::string place = Printable(path);
    if (setup.source == Source::kBundle) {
      ASSIGN_OR_RETURN(Bundle bundle, ReadBundle(path));
      return ServedModel::Load(std::move(bundle), place, id, resources);
    }
    ASSIGN_OR_RETURN(v1::Preprocessing state, ReadPreprocessing(path));
    return At(ServedModel::Load(std::move(state), id, resources), place);
  }

  // A server within a command has one model, named "local", or two versions of it to compare.
  absl::Status LoadForCommand() {
    v1::ModelVersion id;
    id.set_name("local");
    const auto entry = std::make_shared<Repository::Entry>();
    for (const std::string& path : {options.models, setup.second_bundle}) {
      if (id.version() > 0 && path.empty()) break;
      id.set_version(id.version() + 1);
      ASSIGN_OR_RETURN(const auto model, UnlessOutOfMemory([&] { return ReadOne(path, id); }));
      entry->versions[id.version()].model = model;
      Report({LoadEvent::Kind::kLoaded, id.name(), id.version(), model});
    }
    repository.Publish(id.name(), entry);
    return absl::OkStatus();
  }

  absl::Status LoadModels() {
    if (setup.source == Source::kNothing) return absl::OkStatus();
    if (!shared) return LoadForCommand();
    RETURN_IF_ERROR(loader.Reload());
    if (std::ranges::none_of(repository.Statuses(), &v1::ModelStatus::serving)) {
      return Invalid(
          Printable(options.models), ": no model could be loaded",
          root.kind == Root::Kind::kRepository ? "; each belongs in a folder NAME/VERSION/" : "");
    }
    phase = Phase::kNeverReady;
    CheckReadiness();
    if (options.poll_seconds > 0) {
      poller = Repeat(std::chrono::duration<double>(options.poll_seconds),
                      [this, last = absl::Status()]() mutable {
                        const absl::Status status = loader.Poll();
                        if (std::exchange(last, status) != status) reporter.FolderListed(status);
                      });
    }
    return absl::OkStatus();
  }

  absl::Status OpenDecisions() {
    if (options.decisions.empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(
        decisions, At(DecisionLog::Open({.folder = options.decisions,
                                         .file_bytes = options.decisions_file_mib << 20,
                                         .retention = options.decisions_days * std::chrono::days(1),
                                         .log = setup.log,
                                         .on_change = [this] { CheckReadiness(); }}),
                      "--decisions"));
    env.decisions = decisions.get();
    return absl::OkStatus();
  }

  absl::Status OpenTokens() {
    const auto is_private = [](const std::string& address) {
      return address.empty() || IsLoopback(address);
    };
    authorizer.loopback_alone = is_private(options.listen) && is_private(options.http);
    for (const auto& [path, tokens] : {std::pair(options.tokens, &authorizer.tokens),
                                       {options.admin_tokens, &authorizer.admin_tokens}}) {
      if (path.empty()) continue;
      ASSIGN_OR_RETURN(*tokens, Tokens::Open(path, setup.log));
    }
    if ((authorizer.tokens || authorizer.admin_tokens) && !authorizer.loopback_alone &&
        options.tls_cert.empty()) {
      setup.log({Level::kWarning, "tokens_in_the_clear",
                 "without TLS, anyone on the network can read callers' tokens"});
    }
    return absl::OkStatus();
  }

  // HTTP listens before the models load, since some platforms restart a container that does not.
  absl::Status OpenEarlyPorts() {
    Tls tls;
    if (!options.tls_cert.empty()) {
      ASSIGN_OR_RETURN(
          tls, OpenTls({options.tls_cert, options.tls_key, options.tls_client_ca}, setup.log));
    }
    RETURN_IF_ERROR(listeners.Prepare(tls.credentials));
    const ServerFacts facts{setup.build.version, [this] { return listeners.is_live(); },
                            [this] { return listeners.is_ready(); }};
    if (shared) services.push_back(MakeTensorService(facts));
    http_ports.emplace(HttpPorts::Setting{admin, services, budgets.plan, threads, tls, facts,
                                          [this] { return phase == Phase::kLoading; },
                                          [this] { return metrics.Scrape(Observe()); }});
    return http_ports->OpenApi();
  }

  absl::Status OpenOtherPorts() {
    RETURN_IF_ERROR(http_ports->OpenMetrics());
    for (const Service& service : services) {
      grpc_services.push_back(std::make_unique<GrpcService>(service, admin, *uploads));
    }
    return listeners.Open(grpc_services, *uploads);
  }

  const ServerOptions options;
  const ServerSetup setup;
  // A server that is shared leaves room for others, and logs its calls. One in a command does not.
  const bool shared = setup.source == Source::kRepository;
  const MemoryBudgets budgets;
  const int threads;
  Metrics metrics;
  Reporter reporter{setup.log, metrics, /*logs_loads=*/shared};
  Authorizer authorizer;
  Admission admission{
      {.limit = {int64_t{1'000'000} * options.max_queue_ms * threads, budgets.plan.queue,
                 budgets.plan.calls},
       .bulk_overshoot = budgets.plan.Overshoot(),
       .threads = threads,
       .patience = shared ? absl::Seconds(1) : absl::Hours(24 * 365),
       .on_stalled_call_ended = std::bind_front(&Reporter::StalledCallEnded, &reporter)}};
  // gRPC needs the last third of its buffers for what the meter does not see.
  const std::shared_ptr<UploadMeter> uploads = std::make_shared<UploadMeter>(
      budgets.plan.Uploads() / 3 * 2,
      std::clamp<int64_t>(budgets.plan.Uploads() / budgets.plan.calls, 64 << 10, 4 << 20),
      !options.tls_cert.empty(), std::bind_front(&Reporter::UploaderClosed, &reporter));
  Repository repository;
  std::vector<Service> services = MakeServices();
  std::vector<std::unique_ptr<grpc::Service>> grpc_services;
  Listeners listeners{options, budgets.plan};
  Devices devices;
  const Resources resources{devices, budgets.models, options.background_table_mib << 20,
                            budgets.prepared};
  // Until it has first been ready, every label must be honoured too. A label that breaks later does
  // so on every replica at once, and must not take them all out of service.
  enum class Phase : uint8_t { kLoading, kNeverReady, kHasBeenReady };
  std::atomic<Phase> phase = Phase::kLoading;
  const Root root = shared ? Root::Of(options.models, options.name) : Root();
  Loader loader{root,
                repository,
                {resources, options.watch_columns, std::bind_front(&Parts::Report, this),
                 std::bind_front(&Parts::CheckReadiness, this)}};
  TaskThread preparing;
  TaskThread fitting{shared};
  Mutex readiness_mutex;
  std::unique_ptr<DecisionLog> decisions;
  Shadows shadows{admission};
  TaskThread managing;
  CallEnvironment env{.options = options,
                      .repository = repository,
                      .admission = admission,
                      .resources = resources,
                      .preparing = preparing,
                      .fitting = fitting,
                      .metrics = metrics,
                      .log = shared ? setup.log : [](const LogLine&) {},
                      .fit_memory = budgets.fits,
                      .shadows = &shadows};
  const AdminHandler admin{env, authorizer, shared ? &loader : nullptr, managing};
  const std::jthread housekeeping = shared ? StartHousekeeping(env, *uploads) : std::jthread();
  std::jthread poller;
  std::optional<HttpPorts> http_ports;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      const ServerSetup& setup) {
  const int threads = options.threads > 0 ? options.threads : UsableCores();
  const int64_t memory = options.memory_mib > 0 ? options.memory_mib << 20 : UsableMemory();
  MemoryPlan plan = MemoryPlan::Unshared(memory, options);
  if (setup.source == Source::kRepository) {
    ASSIGN_OR_RETURN(plan, MemoryPlan::Divide(memory, threads, options));
    setup.log({Level::kInfo, "memory", plan.ToString()});
    TuneAllocator();
    AllowMoreFiles();
  } else {
    KeepFreedMemory();
  }
  const MemoryBudgets budgets{plan};
  ASSIGN_OR_RETURN(Devices::Options devices, FindDevices(options, setup, threads, budgets));
  auto parts = std::make_unique<Parts>(options, setup, budgets, std::move(devices));
  RETURN_IF_ERROR(parts->OpenTokens());
  RETURN_IF_ERROR(parts->OpenDecisions());
  RETURN_IF_ERROR(parts->OpenEarlyPorts());
  RETURN_IF_ERROR(parts->LoadModels());
  RETURN_IF_ERROR(parts->OpenOtherPorts());
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Server::~Server() = default;

void Server::Reload() {
  parts_->managing.Post([&parts = *parts_] { parts.reporter.FolderListed(parts.loader.Reload()); });
}

void Server::Linger() {
  parts_->listeners.SetUnready();
  absl::SleepFor(absl::Seconds(parts_->options.linger_seconds));
}

std::shared_ptr<grpc::Channel> Server::InProcessChannel() const {
  return parts_->listeners.InProcessChannel();
}

int Server::port() const { return parts_->listeners.port(); }
int Server::http_port() const { return parts_->http_ports->api_port(); }
int Server::metrics_port() const { return parts_->http_ports->metrics_port(); }
int Server::health_port() const { return parts_->listeners.health_port(); }

}  // namespace understory
