#include "server/memory_plan.h"

#include <algorithm>

#include "models/base/status.h"

namespace understory {
namespace {

constexpr int64_t kMebibyte = 1 << 20;
// A head, a small body and a buffer; and then those of TLS.
constexpr int64_t kHttpConnectionBytes = 64 << 10;
constexpr int64_t kHttpsConnectionBytes = 192 << 10;
constexpr int64_t kUnlimited = int64_t{1} << 50;

int64_t BytesOr(int64_t flag_mib, int64_t otherwise) {
  return flag_mib > 0 ? flag_mib * kMebibyte : otherwise;
}

int64_t WholeMebibytes(int64_t bytes) {
  return std::max<int64_t>(bytes / kMebibyte, 1) * kMebibyte;
}

}  // namespace

absl::StatusOr<MemoryPlan> MemoryPlan::Divide(int64_t total, int threads,
                                              const ServerOptions& flags) {
  const int64_t sixteenth = WholeMebibytes(total / 16);
  const int64_t usual_request = std::min(64 * kMebibyte, WholeMebibytes(total / 24));
  const int64_t usual_queue = std::min(1024 * kMebibyte, WholeMebibytes(total / 32));
  MemoryPlan plan{.total = total,
                  .own = (32 + int64_t{4} * threads) * kMebibyte + sixteenth,
                  .request = std::min(BytesOr(flags.max_request_mib, usual_request), sixteenth),
                  .queue = std::min(BytesOr(flags.max_queue_mib, usual_queue), sixteenth),
                  .calls = std::min<int64_t>(flags.max_calls, total / 24 / kCallBytes)};
  if (!flags.http.empty()) {
    const int64_t each = flags.tls_cert.empty() ? kHttpConnectionBytes : kHttpsConnectionBytes;
    plan.http_connections = std::min<int64_t>(flags.max_connections, sixteenth / each);
    plan.own += WholeMebibytes(plan.http_connections * each);
  }
  const int64_t left = total - plan.own - plan.Calls();
  plan.models = std::min(BytesOr(flags.model_memory_mib, total / 2), left - sixteenth);
  plan.work = left - plan.models;
  plan.fits = std::min(BytesOr(flags.fit_memory_mib, plan.work / 2), plan.work / 4 * 3);
  if (plan.models >= kMebibyte) return plan;
  return Invalid(total / kMebibyte, " MiB of memory is too little for ", threads,
                 " threads; give the server more, or lower --threads");
}

MemoryPlan MemoryPlan::Unshared(int64_t total, const ServerOptions& flags) {
  return {.total = total,
          .models = BytesOr(flags.model_memory_mib, kUnlimited),
          .request = INT32_MAX,
          .queue = 1024 * kMebibyte,
          .calls = flags.max_calls,
          .work = kUnlimited,
          .fits = BytesOr(flags.fit_memory_mib, total)};
}

std::string MemoryPlan::ToString() const {
  return absl::StrCat(
      "of ", total / kMebibyte, " MiB, models may take ", models / kMebibyte, ", calls ",
      Calls() / kMebibyte, ", work ", work / kMebibyte, " and the server itself ", own / kMebibyte,
      "; the limits are --max-request-mib ", request / kMebibyte, ", --max-queue-mib ",
      queue / kMebibyte, ", --max-calls ", calls, " and --fit-memory-mib ", fits / kMebibyte);
}

}  // namespace understory
