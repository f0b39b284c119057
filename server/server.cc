#include "server/server.h"

#include <grpcpp/impl/service_type.h>

#include <algorithm>
#include <thread>

#include "absl/time/clock.h"
#include "kernels/cpu/cpu.h"
#include "models/base/repeat.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "server/listeners.h"
#include "server/rpc/services.h"
#include "server/scheduler/cpu_quota.h"

namespace understory {
namespace {

using Level = LogLine::Level;
using Source = ServerOptions::Source;

std::shared_ptr<Budget> MakeBudget(int64_t bytes, int64_t otherwise, const char* flag) {
  if (bytes == 0) bytes = otherwise;
  return bytes == 0 ? nullptr : std::make_shared<Budget>(bytes, absl::StrCat("raise ", flag));
}

absl::StatusOr<Resources> OpenResources(const ServerOptions& options) {
  const bool shared = options.source == Source::kRepository;
  Resources resources{.cpu = cpu::OpenDevice(),
                      .gpu_required = options.device == DeviceChoice::kCuda,
                      .memory = MakeBudget(options.model_memory_bytes,
                                           shared ? UsableMemory() / 2 : 0, "--model-memory-mib"),
                      .table_bytes = options.table_bytes,
                      .watched_columns = options.watch_columns};
  if (options.gpu_min_rows > 0) resources.gpu_min_rows = options.gpu_min_rows;
  if (options.device == DeviceChoice::kCpu) return resources;
  resources.gpu_memory = MakeBudget(options.gpu_memory_bytes, INT64_MAX, "--gpu-memory-mib");
  absl::StatusOr<Device> gpu = options.open_gpu(resources.gpu_memory);
  if (gpu.ok()) {
    resources.gpu = *std::move(gpu);
  } else if (resources.gpu_required) {
    return At(gpu.status(), "--device cuda");
  } else if (shared || !absl::IsUnavailable(gpu.status())) {
    options.log({Level::kInfo, "no_gpu", absl::StrCat(gpu.status().message(), "; using the CPU")});
  }
  return resources;
}

}  // namespace

// Each part uses only those above it, but for the callbacks to this.
struct Server::Parts {
  Parts(ServerOptions settings, Resources resources)
      : options(std::move(settings)),
        dispatcher(threads, std::move(resources),
                   {[this](const absl::Status& status, bool fatal) { OnGpuFailure(status, fatal); },
                    [this](int64_t rows, bool on_gpu) { metrics.RecordBatch(rows, on_gpu); }}) {}

  ~Parts() {
    loader.Stop();
    poller.request_stop();
    listeners.Drain([&](absl::Duration time) { admission.AwaitNoCalls(time); });
    // Cancelled work ends at its next pause, and needs the parts until then.
    while (!admission.AwaitNoCalls(absl::Seconds(1))) {
    }
  }

  void OnGpuFailure(const absl::Status& status, bool fatal) {
    const bool required = dispatcher.resources().gpu_required;
    metrics.RecordGpuFailure(fatal);
    if (fatal && required) listeners.SetDead();
    if (!fatal && told_of_gpu_memory.exchange(true)) return;
    options.log({fatal ? Level::kError : Level::kWarning, fatal ? "gpu_lost" : "gpu_memory",
                 absl::StrCat(status.message(), !fatal ? (required ? "; such batches fail"
                                                                   : "; such batches go to the CPU")
                                                : required ? "; the server is no longer live"
                                                           : "; all work now goes to the CPU")});
  }

  void Report(const LoadEvent& event) {
    const std::string model = absl::StrCat(event.name, ":", event.version);
    const auto log = [&](Level level, std::string_view what, std::string message) {
      options.log({level,
                   what,
                   std::move(message),
                   {{"model", event.name}, {"version", absl::StrCat(event.version)}}});
    };
    const absl::Status& failure =
        event.kind == LoadEvent::Kind::kLoaded ? event.model->plain()->gpu_failure : event.error;
    if (absl::IsInternal(failure)) dispatcher.NoteGpuResult(failure);
    if (absl::IsDataLoss(failure)) metrics.RecordMismatch(event.name);
    if (event.kind == LoadEvent::Kind::kFailed) {
      metrics.RecordFailedLoad(event.name);
      return log(Level::kError, "model_failed",
                 absl::StrCat(model, " failed to load: ", WithoutValues(failure.message())));
    }
    if (event.kind == LoadEvent::Kind::kHeldBack) {
      return log(Level::kWarning, "model_held_back",
                 absl::StrCat(model, " is not the default: ", failure.message()));
    }
    if (event.kind == LoadEvent::Kind::kLabelled) {
      return options.log(
          {Level::kInfo, "label_moved", absl::StrCat(event.name, " is version ", event.version)});
    }
    const v1::Model& facts = event.model->description;
    if (event.kind == LoadEvent::Kind::kUnloaded) {
      return log(Level::kInfo, "model_unloaded", "unloaded " + model);
    }
    metrics.RecordLoad(event.name);
    if (!failure.ok()) {
      log(Level::kWarning, "model_on_cpu",
          absl::StrCat(model, " is served from the CPU: ", failure.message()));
    }
    if (options.source != Source::kRepository) return;
    log(Level::kInfo, "model_loaded",
        absl::StrCat("loaded ", model, ": ", facts.library(), ", ", Count(facts.trees(), "tree"),
                     ", on ", facts.device()));
  }

  // What the gauges show at a scrape.
  ServerState Observe() const {
    const Resources& resources = dispatcher.resources();
    const auto used = [](const auto& budget) { return budget == nullptr ? 0 : budget->used(); };
    ServerState state{.build = options.build,
                      .cpu = resources.cpu.name,
                      .gpu = resources.gpu ? resources.gpu->name : "",
                      .gpu_lost = dispatcher.gpu_lost(),
                      .model_bytes = used(resources.memory),
                      .gpu_bytes = used(resources.gpu_memory)};
    for (const v1::ModelStatus& status : repository.Statuses()) {
      ServerState::Version& version =
          state.versions.emplace_back(status.model().name(), status.model().version());
      version.broken = !status.error().empty();
      const auto model = repository.Pin(absl::StrCat(version.name, ":", version.number));
      if (model.ok() && status.serving()) {
        version.device = (*model)->plain()->gpu != nullptr && resources.gpu ? "gpu" : "cpu";
        version.resident_bytes = (*model)->memory.bytes();
        if ((*model)->watch != nullptr) version.behaviour = (*model)->watch->Totals();
      }
    }
    for (const auto kind : {Admission::Kind::kQuick, Admission::Kind::kBulk}) {
      const Admission::Load load = admission.held(kind);
      state.queues[static_cast<int>(kind)] = {load.nanoseconds / 1e9, load.bytes};
      state.open_calls += load.calls;
    }
    return state;
  }

  absl::Status LoadOne() {
    ASSIGN_OR_RETURN(Bundle bundle, UnlessOutOfMemory([&] {
                       return options.source == Source::kBundle ? ReadBundle(options.models)
                                                                : ReadPreprocessing(options.models);
                     }));
    v1::ModelVersion id;
    id.set_name("local");
    id.set_version(1);
    ASSIGN_OR_RETURN(const auto model,
                     ServedModel::Load(std::move(bundle), Printable(options.models.string()), id,
                                       dispatcher.resources()));
    repository.Publish(id.name(),
                       std::make_shared<Repository::Entry>(Repository::Entry{{{1, {model}}}}));
    Report({LoadEvent::Kind::kLoaded, id.name(), 1, model});
    return absl::OkStatus();
  }

  absl::Status LoadModels() {
    if (options.source == Source::kNothing) return absl::OkStatus();
    if (options.source != Source::kRepository) return LoadOne();
    RETURN_IF_ERROR(loader.Reload());
    if (std::ranges::none_of(repository.Statuses(), &v1::ModelStatus::serving)) {
      return Invalid(Printable(options.models.string()),
                     ": no model could be loaded; each belongs in a folder NAME/VERSION/");
    }
    if (options.poll_seconds > 0) {
      poller = Repeat(std::chrono::duration<double>(options.poll_seconds),
                      [this, last = absl::Status()]() mutable {
                        const absl::Status status = loader.Poll();
                        if (std::exchange(last, status) != status) NoteListing(status);
                      });
    }
    return absl::OkStatus();
  }

  void NoteListing(const absl::Status& status) const {
    if (status.ok()) return;
    options.log({Level::kError, "repository_unreadable",
                 absl::StrCat(status.message(), "; the models stay as they were")});
  }

  absl::Status OpenGate() {
    gate.loopback_alone = options.listen.empty() || IsLoopback(options.listen);
    gate.pushback = absl::Milliseconds(2 * options.max_queue_ms);
    for (const auto& [path, tokens] :
         {std::pair(options.tokens, &gate.tokens), {options.admin_tokens, &gate.admin_tokens}}) {
      if (path.empty()) continue;
      ASSIGN_OR_RETURN(*tokens, Tokens::Open(path, options.log));
    }
    if ((gate.tokens || gate.admin_tokens) && !gate.loopback_alone &&
        options.tls_certificate.empty()) {
      options.log({Level::kWarning, "tokens_in_the_clear",
                   "without TLS, anyone on the network can read callers' tokens"});
    }
    return absl::OkStatus();
  }

  const ServerOptions options;
  const int threads = options.threads > 0 ? options.threads : UsableCores();
  std::atomic<bool> told_of_gpu_memory = false;
  Metrics metrics;
  Gate gate;
  Admission admission{{int64_t{1'000'000} * options.max_queue_ms * threads, options.max_queue_bytes,
                       options.max_calls}};
  Repository repository;
  std::vector<std::unique_ptr<grpc::Service>> services;
  Listeners listeners{options};
  Dispatcher dispatcher;
  Loader loader{options.models,
                repository,
                {[this] { return dispatcher.resources(); },
                 [this](const LoadEvent& event) { Report(event); }}};
  Scheduler preparing{1};
  Scheduler fitting{1, options.source == Source::kRepository};
  Scheduler managing{1};
  const Backend backend{repository,
                        admission,
                        dispatcher,
                        preparing,
                        fitting,
                        metrics,
                        options.source == Source::kRepository ? options.log : [](const LogLine&) {},
                        options.log_calls,
                        MakeBudget(options.fit_memory_bytes,
                                   UsableMemory() / (options.source == Source::kRepository ? 4 : 1),
                                   "--fit-memory-mib, or leave out columns of ids"),
                        options.max_work_seconds};
  const Desk desk{backend, gate, options.source == Source::kRepository ? &loader : nullptr,
                  managing};
  std::jthread poller;
  std::unique_ptr<Metrics::Endpoint> endpoint;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  ASSIGN_OR_RETURN(Resources resources, OpenResources(options));
  auto parts = std::make_unique<Parts>(options, std::move(resources));
  RETURN_IF_ERROR(parts->OpenGate());
  RETURN_IF_ERROR(parts->listeners.Prepare());
  RETURN_IF_ERROR(parts->LoadModels());
  if (!options.metrics.empty()) {
    ASSIGN_OR_RETURN(parts->endpoint, parts->metrics.Expose(options.metrics, [&all = *parts] {
      return all.Observe();
    }));
  }
  parts->services = MakeServices(parts->desk);
  const Listeners& listeners = parts->listeners;
  parts->services.push_back(
      MakeTensorService(parts->desk, {options.build.version, [&] { return listeners.is_live(); },
                                      [&] { return listeners.is_ready(); }}));
  RETURN_IF_ERROR(parts->listeners.Open(parts->services));
  return std::unique_ptr<Server>(new Server(std::move(parts)));
}

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}
Server::~Server() = default;

void Server::Reload() {
  parts_->managing.Post([&parts = *parts_] { parts.NoteListing(parts.loader.Reload()); });
}

void Server::Linger() {
  parts_->listeners.SetUnready();
  absl::SleepFor(absl::Seconds(parts_->options.linger_seconds));
}

std::shared_ptr<grpc::Channel> Server::InProcessChannel() const {
  return parts_->listeners.InProcessChannel();
}

int Server::port() const { return parts_->listeners.port(); }
int Server::metrics_port() const {
  return parts_->endpoint == nullptr ? 0 : parts_->endpoint->port();
}
int Server::health_port() const { return parts_->listeners.health_port(); }

}  // namespace understory
