#include "client/cpp/connection.h"

#include <grpcpp/grpcpp.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "models/base/files.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

// gRPC cancels the odd call that arrives just as its server stops listening.
constexpr const char* kServiceConfig = R"({
  "loadBalancingConfig": [{"round_robin": {}}],
  "methodConfig": [{
    "name": [{}],
    "retryPolicy": {
      "maxAttempts": 5, "initialBackoff": "0.05s", "maxBackoff": "1s", "backoffMultiplier": 2,
      "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]
    }
  }]
})";

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> CredentialsOf(
    const ConnectOptions& options) {
  if (options.certificate.empty() != options.key.empty()) {
    return Invalid("a client's certificate and its key go together");
  }
  if (!options.tls && options.ca.empty() && options.key.empty()) {
    return grpc::InsecureChannelCredentials();
  }
  grpc::SslCredentialsOptions pem;
  for (const auto& [path, text] : {std::pair(options.ca, &pem.pem_root_certs),
                                   {options.certificate, &pem.pem_cert_chain},
                                   {options.key, &pem.pem_private_key}}) {
    if (path.empty()) continue;
    ASSIGN_OR_RETURN(*text, ReadFile(path));
    if (text->find("-----BEGIN ") == std::string::npos) {
      return Invalid(Printable(path.string()), ": it is not in PEM");
    }
  }
  return grpc::SslCredentials(pem);
}

}  // namespace

absl::StatusOr<Connection> Connection::Open(const std::string& address,
                                            const ConnectOptions& options) {
  if (!std::ranges::all_of(options.token, absl::ascii_isgraph)) {
    return Invalid("a token is printable ASCII with no spaces");
  }
  ASSIGN_OR_RETURN(const auto credentials, CredentialsOf(options));
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // A description or a fitted state can pass 4 MiB.
  arguments.SetServiceConfigJSON(kServiceConfig);
  // A rollout can replace every address within gRPC's usual 30 seconds.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, options.retry ? 1 : 0);
  // A call that has sent more than this is not retried, and gRPC's usual is 256 KiB.
  arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, 8 << 20);
  // The usual second would outlast the retries.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Finds a server that has vanished. Proxies take a ping every five minutes by default.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 330'000);
  return Connection{grpc::CreateCustomChannel(address, credentials, arguments), options.token};
}

void Connection::AddHeaders(grpc::ClientContext& context) const {
  if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
  if (!resume.empty()) context.AddMetadata("understory-resume", resume);
}

absl::StatusOr<std::string> ReadToken(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  for (const std::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xef\xbb\xbf"), '\n')) {
    std::string_view token = absl::StripAsciiWhitespace(line);
    if (token.empty() || token[0] == '#') continue;
    if (const size_t colon = token.find(": "); colon != token.npos && colon > 0) {
      token = absl::StripAsciiWhitespace(token.substr(colon + 1));
    }
    return std::string(token);
  }
  return Invalid(Printable(path.string()), ": it holds no token");
}

}  // namespace understory
