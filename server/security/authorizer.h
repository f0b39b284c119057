// Decides who may call the server, and who may load and unload its models.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "server/security/tokens.h"

namespace understory {

// Safe to use concurrently. `authorization` is the value of the call's header of that name.
struct Authorizer {
  absl::Status MayCall(std::string_view authorization) const;
  absl::Status MayManage(std::string_view authorization) const;
  // The name of its token, or nothing.
  std::string NameOf(std::string_view authorization) const;

  std::unique_ptr<Tokens> tokens;        // Null if anyone may call.
  std::unique_ptr<Tokens> admin_tokens;  // Each is also good for calling.
  bool loopback_alone = false;           // If so, and there are no admin tokens, anyone may manage.
};

}  // namespace understory
