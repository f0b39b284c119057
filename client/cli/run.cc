#include "client/cli/run.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "absl/strings/match.h"
#include "client/cli/printer.h"
#include "client/cli/verbs.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

constexpr absl::Duration kSetupTimeout = absl::Seconds(30);

absl::Status NoteUnreachable(const absl::Status& status, const Command& command) {
  const bool unreached = absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
  if (!unreached) return status;
  if (absl::StrContains(status.message(), "Connection refused")) {
    return absl::UnavailableError(
        absl::StrCat("cannot reach a server at ", command.server,
                     ": the connection was refused; start one with \"understory serve\""));
  }
  return At(status, "cannot reach a server at ", command.server);
}

absl::Status CheckHealth(const Command& command, const Client& client) {
  const auto& [check, timeout] = command.health;
  const absl::StatusOr<bool> serving = client.WithTimeout(absl::Seconds(timeout)).IsServing(check);
  RETURN_IF_ERROR(NoteUnreachable(serving.status(), command));
  const std::string state = check == "liveness" ? "live" : "ready";
  if (!*serving) return absl::UnavailableError(absl::StrCat(command.server, " is not ", state));
  return Print(state + "\n");
}

}  // namespace

void Say(const std::string& message) {
  const char* erase = isatty(STDERR_FILENO) ? "\x1b[K" : "";
  std::fputs(absl::StrCat(erase, "understory: ", Printable(message), "\n").c_str(), stderr);
}

absl::Status Print(std::string_view out) {
  const bool written =
      std::fwrite(out.data(), 1, out.size(), stdout) == out.size() && std::fflush(stdout) == 0;
  return written ? absl::OkStatus() : absl::ErrnoToStatus(errno, "cannot write the results");
}

std::string PinnedName(const v1::Model& model) {
  return absl::StrCat(model.id().name(), ":", model.id().version());
}

v1::ModelVersion RecordedId(const Command& command, v1::ModelVersion id) {
  if (!command.server.empty()) return id;
  std::error_code error;
  std::filesystem::path folder = std::filesystem::absolute(command.model, error);
  if (std::filesystem::is_directory(folder, error)) folder /= "";
  folder = folder.lexically_normal().parent_path();
  if (uint32_t version = 0; absl::SimpleAtoi(folder.filename().string(), &version) && version > 0) {
    id.set_name(Printable(folder.parent_path().filename().string()));
    id.set_version(version);
  }
  return id;
}

absl::StatusOr<Client> Connect(const Command& command) {
  ConnectOptions options = command.connection;
  options.retry = command.verb != Verb::kLoad && command.verb != Verb::kHealth;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing sets variables.
  if (const char* token = std::getenv("UNDERSTORY_TOKEN")) options.token = token;
  if (!command.token_file.empty()) {
    ASSIGN_OR_RETURN(options.token, ReadToken(command.token_file));
  }
  return Client::Connect(command.server, options);
}

absl::Status Run(const Command& command, const Client& client, const std::string& model) {
  if (command.verb == Verb::kHealth) return CheckHealth(command, client);
  if (command.verb == Verb::kReplay) return Replay(command, client);
  if (!command.out.empty()) RETURN_IF_ERROR(CheckOutFile(command));
  if (command.verb == Verb::kFit || command.verb == Verb::kList) {
    const auto listed = client.WithTimeout(kSetupTimeout).ListModels();
    RETURN_IF_ERROR(NoteUnreachable(listed.status(), command));
    if (command.verb == Verb::kFit) return Fit(command, client);
    if (listed->models().empty()) Say(command.server + " has no models");
    return Print(ListVersions(*listed, command.format == Format::kJsonl));
  }
  const absl::StatusOr<v1::GetModelResponse> described =
      client.WithTimeout(kSetupTimeout).GetModel(model);
  RETURN_IF_ERROR(NoteUnreachable(described.status(), command));
  if (command.verb == Verb::kSummarize) return Summarize(command, client, described->model());
  if (command.verb == Verb::kCompare) return Compare(command, client, described->model());
  if (command.verb == Verb::kWhatIf) return WhatIf(command, client, described->model());
  if (command.verb == Verb::kRecourse) return Recourse(command, client, described->model());
  if (command.verb == Verb::kTransform) return Transform(command, client, described->model());
  if (command.verb == Verb::kLoad) return Load(command, client, described->model());
  if (command.verb != Verb::kDescribe) return Score(command, client, described->model());
  return Print(DescribeModel(*described, command.server.empty()));
}

}  // namespace understory::cli
