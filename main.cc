// Joins the server and the command line into one binary. They share only the options.
#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <variant>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#include "build_info.h"
#include "client/cli/run.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "server/server.h"

namespace understory {
namespace {

std::string Version() {
  return absl::StrCat("understory ", kVersion, "\ncommit ", kCommit,
                      "\nback ends: ", cpu::OpenDevice().name, ", cuda (compute capabilities ",
                      kCudaArchitectures, ")");
}

absl::StatusOr<Device> OpenGpu(std::shared_ptr<Budget> budget, std::shared_ptr<Budget> pinned) {
  return cuda::OpenDevice({.budget = std::move(budget), .pinned_budget = std::move(pinned)});
}

// Catches SIGHUP, SIGINT and SIGTERM from its making on.
class Signals {
 public:
  Signals() {
    sem_init(&arrived, 0, 0);
    std::signal(SIGPIPE, SIG_IGN);  // The log's reader may go away.
    std::signal(SIGXFSZ, SIG_IGN);  // A limit on a file's size is met as a full disk is.
    for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
      std::signal(signal, [](int caught) {
        if (caught != SIGHUP) stop = caught;
        sem_post(&arrived);
      });
    }
  }

  // A signal to stop goes before any SIGHUP.
  int Wait() const {
    while (sem_wait(&arrived) != 0) {
    }
    return stop != 0 ? stop.load() : SIGHUP;
  }

 private:
  static inline sem_t arrived;
  static inline std::atomic<int> stop = 0;
};

// While it lives, the libraries' own messages go to the log, and not straight to standard error.
class LibraryLog final : public absl::LogSink {
 public:
  explicit LibraryLog(const LogWriter& log) : log_(log) {
    absl::AddLogSink(this);
    absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  }
  ~LibraryLog() override { absl::RemoveLogSink(this); }

  void Send(const absl::LogEntry& entry) override {
    if (entry.log_severity() < absl::LogSeverity::kWarning) return;
    log_.Write({LogLine::Level::kWarning, "library", std::string(entry.text_message())});
  }

 private:
  const LogWriter& log_;
};

int Serve(const cli::Command& command) {
  const ServerOptions& flags = command.serve;
  const Signals signals;
  const LogWriter log(command.log_format.empty() ? !isatty(STDERR_FILENO)
                                                 : command.log_format == "json");
  const LibraryLog libraries(log);
  const ServerSetup setup{.open_gpu = OpenGpu,
                          .log = [&](const LogLine& line) { log.Write(line); },
                          .build = {kVersion, kCommit}};
  const absl::StatusOr<std::unique_ptr<Server>> started = Server::Start(flags, setup);
  if (!started.ok()) {
    log.Write({LogLine::Level::kError, "start_failed", std::string(started.status().message())});
    return 1;
  }

  Server& server = **started;
  const auto opened = [](const std::string& asked, int port) {
    return asked.empty() ? "" : absl::StrCat(asked.substr(0, asked.rfind(':') + 1), port);
  };
  const std::string listen = opened(flags.listen, server.port());
  const std::string metrics =
      absl::StrCat("http://", opened(flags.metrics, server.metrics_port()), "/metrics");
  const std::string http = opened(flags.http, server.http_port());
  log.Write({LogLine::Level::kInfo,
             "serving",
             absl::StrCat("serving on ", listen, http.empty() ? "" : ", and HTTP on " + http,
                          ", with metrics at ", metrics),
             {{"listen", listen},
              {"http", http},
              {"metrics", metrics},
              {"health", opened(flags.health, server.health_port())}}});
  int signal = 0;
  while ((signal = signals.Wait()) == SIGHUP) server.Reload();
  log.Write({LogLine::Level::kInfo, "stopping", "stopping"});
  // Ctrl-C comes from a person, who has no balancer to wait for.
  if (signal == SIGTERM) server.Linger();
  return 0;
}

absl::Status RunClient(const cli::Command& command) {
  if (!command.server.empty()) {
    ASSIGN_OR_RETURN(const Client client, cli::Connect(command));
    return cli::Run(command, client, command.model);
  }
  std::error_code error;
  for (const std::string& path : {command.model, command.other}) {
    const bool could_be_name = !path.empty() && path.find('/') == path.npos;
    if (!could_be_name || std::filesystem::exists(path, error)) continue;
    return absl::NotFoundError(absl::StrCat("there is no file or folder ", Quote(path),
                                            "; for a model on a server, add --server HOST:PORT"));
  }
  ServerOptions options = command.serve;
  options.listen = options.metrics = "";
  using enum ServerSetup::Source;
  const bool is_state =
      command.verb == cli::Verb::kTransform && !std::filesystem::is_directory(command.model, error);
  ServerSetup setup{command.verb == cli::Verb::kFit ? kNothing
                    : is_state                      ? kPreprocessing
                                                    : kBundle,
                    command.other, OpenGpu, [](const LogLine& line) { cli::Say(line.message); }};
  if (command.verb == cli::Verb::kReplay) {
    options.poll_seconds = options.watch_columns = 0;
    setup.source = kRepository;
    setup.log = [](const LogLine& line) {
      if (line.event == "model_failed" && line.message.find("labels.json") == std::string::npos) {
        cli::Say(line.message);
      }
    };
  } else {
    options.models = command.model;
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(options, setup));
  return cli::Run(command, Client({server->InProcessChannel()}), "local:1");
}

}  // namespace
}  // namespace understory

int main(int argc, char** argv) {
  absl::InitializeLog();
  const auto parsed = understory::cli::ParseCommand(argc, argv, understory::Version());
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;
  const auto& command = std::get<understory::cli::Command>(parsed);
  if (command.verb == understory::cli::Verb::kServe) return understory::Serve(command);
  const absl::Status status = understory::RunClient(command);
  if (!status.ok()) understory::cli::Say(std::string(status.message()));
  return status.ok() ? 0 : 1;
}
