// Opens a gRPC channel to a server, with TLS, a bearer token and retries. Client makes its calls
// over one of these.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace grpc {
class Channel;
class ClientContext;
}  // namespace grpc

namespace understory {

struct ConnectOptions {
  bool tls = false;                   // Any of the three files, all in PEM, turns it on too.
  std::filesystem::path ca;           // Whom to trust; by default, whom the system trusts.
  std::filesystem::path certificate;  // The client's own, for mutual TLS.
  std::filesystem::path key;          // That certificate's key.
  std::string token;
  // Retries a few times after UNAVAILABLE or CANCELLED, unless a reply has come or 8 MiB were sent.
  bool retry = true;
};

// Cheap to copy, and safe to use concurrently.
struct Connection {
  // It connects on the first call, and spreads calls over all the addresses that the name has.
  static absl::StatusOr<Connection> Open(const std::string& address,
                                         const ConnectOptions& options = {});

  // Adds `token` and `resume` to a call's metadata, unless they are empty.
  void AddHeaders(grpc::ClientContext& context) const;

  std::shared_ptr<grpc::Channel> channel;
  std::string token;
  std::string resume;  // See Client::Resuming.
};

// Returns the first token in a file that is written as a server's file of tokens is: each line is
// empty, a comment that starts with #, "TOKEN" or "NAME: TOKEN".
absl::StatusOr<std::string> ReadToken(const std::filesystem::path& path);

}  // namespace understory
