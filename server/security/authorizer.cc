#include "server/security/authorizer.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"

namespace understory {
namespace {

std::string_view BearerOf(std::string_view header) {
  return absl::StartsWithIgnoreCase(header, "Bearer ")
             ? absl::StripAsciiWhitespace(header.substr(7))
             : "";
}

}  // namespace

absl::Status Authorizer::MayCall(std::string_view authorization) const {
  if (tokens == nullptr) return absl::OkStatus();
  const std::string_view token = BearerOf(authorization);
  if (tokens->Contains(token) || (admin_tokens != nullptr && admin_tokens->Contains(token))) {
    return absl::OkStatus();
  }
  return absl::UnauthenticatedError(
      token.empty() ? "this server needs a token, sent as \"authorization: Bearer TOKEN\""
                    : "the token is not one that this server knows");
}

std::string Authorizer::NameOf(std::string_view authorization) const {
  const std::string_view token = BearerOf(authorization);
  const std::string name = admin_tokens != nullptr ? admin_tokens->NameOf(token) : "";
  if (!name.empty()) return name + " (admin)";
  return tokens != nullptr ? tokens->NameOf(token) : "";
}

absl::Status Authorizer::MayManage(std::string_view authorization) const {
  if (absl::Status status = MayCall(authorization); !status.ok()) return status;
  if (admin_tokens != nullptr) {
    return admin_tokens->Contains(BearerOf(authorization))
               ? absl::OkStatus()
               : absl::PermissionDeniedError(
                     "managing models needs one of the server's admin tokens");
  }
  return loopback_alone ? absl::OkStatus()
                        : absl::PermissionDeniedError(
                              "managing models is off, since this server listens beyond loopback; "
                              "start it with --admin-tokens");
}

}  // namespace understory
