// Runs the commands that are clients of a server, which are all of them except `serve`.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "client/cli/command.h"
#include "client/cpp/client.h"

namespace understory::cli {

// Writes a line to standard error, over any progress bar.
void Say(const std::string& message);

absl::StatusOr<Client> Connect(const Command& command);

// `model` is the server's name for the command's model. Results go to standard output.
absl::Status Run(const Command& command, const Client& client, const std::string& model);

}  // namespace understory::cli
