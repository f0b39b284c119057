// How a server divides its memory. The shares add up to the whole, and each is enforced, so no use
// of one can take the room of another. docs/reference/server.md has the same as a table.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "models/base/budget.h"
#include "server/options.h"

namespace understory {

// Sizes are in bytes.
struct MemoryPlan {
  // Lowers any flag that asks for more than `total` allows.
  static absl::StatusOr<MemoryPlan> Divide(int64_t total, int threads, const ServerOptions& flags);
  // For a server within a command, which has one caller, and no limits but those that flags set.
  static MemoryPlan Unshared(int64_t total, const ServerOptions& flags);

  // The messages that gRPC may hold before they reach us.
  int64_t Uploads() const { return queue + 3 * request; }
  // All that gRPC may hold: those, and each open call's own state.
  int64_t Transport() const { return Uploads() + calls * kCallBytes; }
  // How far bulk requests that are already on their way may take their queue past its size.
  int64_t Overshoot() const { return 2 * request; }
  int64_t Calls() const { return Transport() + 2 * queue + Overshoot(); }

  std::string ToString() const;

  static constexpr int64_t kCallBytes = 20 << 10;

  int64_t total = 0;
  int64_t own = 0;  // The program, what its threads always keep, and the allocator's slack.
  int64_t models = 0;
  int64_t request = 0;           // The largest.
  int64_t queue = 0;             // Of each kind.
  int64_t calls = 0;             // How many may be open.
  int64_t work = 0;              // Working memory, and what is prepared or fitted for callers.
  int64_t fits = 0;              // Within that.
  int64_t http_connections = 0;  // How many may be open. Their buffers are part of `own`.
};

// The budgets that enforce a MemoryPlan. Threads' working memory and callers' prepared memory share
// one, of which each must leave a quarter to the other.
struct MemoryBudgets {
  using Shared = std::shared_ptr<Budget>;

  MemoryPlan plan;
  Shared models =
      std::make_shared<Budget>(plan.models, "raise --model-memory-mib, or --memory-mib");
  Shared work = std::make_shared<Budget>(plan.work, "");
  Shared working = std::make_shared<Budget>(plan.work / 4 * 3, "give the server more memory", work);
  Shared prepared = std::make_shared<Budget>(plan.work / 4 * 3,
                                             "ask for less, or give the server more memory", work);
  Shared fits = std::make_shared<Budget>(
      plan.fits, "raise --fit-memory-mib, or leave out columns of ids", prepared);
};

}  // namespace understory
