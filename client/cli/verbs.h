// The commands that read rows. `model` is the server's description of the command's model.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/command.h"
#include "client/cpp/client.h"

namespace understory::cli {

absl::Status Score(const Command& command, const Client& client, const v1::Model& model);
absl::Status Summarize(const Command& command, const Client& client, const v1::Model& model);
absl::Status Compare(const Command& command, const Client& client, const v1::Model& model);
absl::Status WhatIf(const Command& command, const Client& client, const v1::Model& model);
absl::Status Recourse(const Command& command, const Client& client, const v1::Model& model);
absl::Status Transform(const Command& command, const Client& client, const v1::Model& model);
absl::Status Load(const Command& command, const Client& client, const v1::Model& model);
absl::Status Fit(Command command, const Client& client);
absl::Status Replay(const Command& command, const Client& client);

// Fills in a request's `vary` and `limits`.
absl::Status ReadVaryFlags(const VaryFlags& flags, const v1::Model& model,
                           google::protobuf::RepeatedPtrField<std::string>& vary,
                           google::protobuf::Map<std::string, v1::Variation>& limits);

// Returns "name:version", so that requests keep to this version even if a newer one is loaded.
std::string PinnedName(const v1::Model& model);

// Without a server, a model in a folder NAME/VERSION goes by those, as it would on one.
v1::ModelVersion RecordedId(const Command& command, v1::ModelVersion id);

// Writes to standard output.
absl::Status Print(std::string_view out);

// No input is ever replaced. Nor does `fit` without --force replace a file of another kind, or the
// preprocessing.json that a model was trained on.
absl::Status CheckOutFile(const Command& command);

}  // namespace understory::cli
