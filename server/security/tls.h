// A server's TLS credentials, which follow their files.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "server/telemetry/log.h"

struct ssl_ctx_st;  // NOLINT(readability-identifier-naming): OpenSSL's name.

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

// New connections get rotated certificates within two seconds, once the key matches. It must
// outlive the listeners that use it.
struct Tls {
  std::shared_ptr<grpc::ServerCredentials> credentials;          // For gRPC.
  std::function<std::shared_ptr<ssl_ctx_st>()> current_context;  // For HTTP.
};

absl::StatusOr<Tls> OpenTls(const TlsFiles& files, Log log);

}  // namespace understory
