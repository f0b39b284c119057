// A server's TLS credentials, which follow their files.
#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"
#include "server/telemetry/log.h"

namespace grpc {
class ServerCredentials;
}  // namespace grpc

namespace understory {

// All three are in PEM. With `client_ca`, each client must show a certificate that it signed.
struct TlsFiles {
  std::filesystem::path certificate;
  std::filesystem::path key;
  std::filesystem::path client_ca;
};

// New connections get rotated certificates within two seconds, once the key matches. The result
// must outlive the server that uses it.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> OpenTls(const TlsFiles& files, Log log);

}  // namespace understory
