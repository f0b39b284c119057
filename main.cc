// Joins the server and the command line into one binary. Neither knows of the other.

#include <semaphore.h>

#include <csignal>
#include <variant>

#include "absl/log/initialize.h"
#include "client/cli/run.h"
#include "kernels/cuda/cuda.h"
#include "models/base/status.h"
#include "server/server.h"

namespace understory {
namespace {

ServerOptions OptionsOf(const cli::Command& command) {
  return {.device = command.device == "cpu"    ? DeviceChoice::kCpu
                    : command.device == "cuda" ? DeviceChoice::kCuda
                                               : DeviceChoice::kAuto,
          .threads = command.threads,
          .open_gpu = [] { return cuda::OpenDevice(); },
          .log = cli::Say};
}

absl::Status Serve(const cli::Command& command) {
  ServerOptions options = OptionsOf(command);
  options.models = command.models;
  options.listen = command.listen;
  options.metrics = command.metrics;
  options.max_request_bytes = command.max_request_mib << 20;
  ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(options));

  static sem_t stop;
  sem_init(&stop, 0, 0);
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { sem_post(&stop); });
  const auto host = [](const std::string& address) {
    return address.substr(0, address.rfind(':') + 1);
  };
  cli::Say(absl::StrCat("serving on ", host(command.listen), server->port(),
                        ", with metrics at http://", host(command.metrics), server->metrics_port(),
                        "/metrics"));
  while (sem_wait(&stop) != 0) {
  }
  cli::Say("stopping");
  return absl::OkStatus();
}

absl::Status Run(const cli::Command& command) {
  if (command.verb == cli::Verb::kServe) return Serve(command);
  if (!command.server.empty()) {
    return cli::Run(command, Client::Connect(command.server), command.model);
  }
  ServerOptions options = OptionsOf(command);
  options.models = command.model;
  options.only_model = "local";
  options.max_request_bytes = INT32_MAX;
  ASSIGN_OR_RETURN(const std::unique_ptr<Server> server, Server::Start(options));
  return cli::Run(command, Client(server->InProcessChannel()), options.only_model);
}

}  // namespace
}  // namespace understory

int main(int argc, char** argv) {
  absl::InitializeLog();
  const auto parsed = understory::cli::ParseCommand(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;
  const absl::Status status = understory::Run(std::get<understory::cli::Command>(parsed));
  if (!status.ok()) understory::cli::Say(std::string(status.message()));
  return status.ok() ? 0 : 1;
}
