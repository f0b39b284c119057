#include "server/grpc/metadata.h"

#include <algorithm>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "models/batch/row_error.h"

namespace understory {
namespace {

constexpr size_t kLongestId = 128;

std::string_view Header(const grpc::CallbackServerContext& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

// Version, trace, parent and flags, in hexadecimal. Later versions may add to it.
bool IsTraceparent(std::string_view text) {
  if (text.size() < 55 || text.size() > kLongestId) return false;
  for (size_t i = 0; i < 55; ++i) {
    if (i == 2 || i == 35 || i == 52 ? text[i] != '-' : !absl::ascii_isxdigit(text[i])) {
      return false;
    }
  }
  return true;
}

uint64_t RandomBits() {
  thread_local std::mt19937_64 bits = [] {
    std::random_device device;
    std::seed_seq seeds{device(), device(), device(), device()};
    return std::mt19937_64(seeds);
  }();
  return bits();
}

}  // namespace

Caller Identify(grpc::CallbackServerContext& context) {
  const std::string_view id = Header(context, "x-request-id");
  const std::string_view traceparent = Header(context, "traceparent");
  const bool usable =
      !id.empty() && id.size() <= kLongestId && std::ranges::all_of(id, absl::ascii_isprint);
  Caller caller{usable ? std::string(id) : absl::StrCat(absl::Hex(RandomBits(), absl::kZeroPad16)),
                IsTraceparent(traceparent) ? std::string(traceparent) : ""};
  // It goes in the trailer, since clients do not retry a call once a header has come back.
  context.AddTrailingMetadata("x-request-id", caller.request_id);
  return caller;
}

std::string_view AuthorizationOf(const grpc::CallbackServerContext& context) {
  return Header(context, "authorization");
}

void PushBack(const ServerOptions& options, grpc::CallbackServerContext& context) {
  // The delays are spread out, so that those who were refused together do not return together.
  const int64_t mean = int64_t{2} * options.max_queue_ms;
  context.AddTrailingMetadata("grpc-retry-pushback-ms",
                              absl::StrCat(mean / 2 + RandomBits() % mean));
}

grpc::Status ToGrpc(const absl::Status& status) {
  if (status.ok()) return grpc::Status::OK;
  // A client drops a reply whose trailers pass 8 KiB. A byte of the message can take three there,
  // and the details repeat it.
  size_t end = RowError::Of(status).kind.empty() ? 2000 : 1400;
  std::string message(status.message());
  while (end > 0 && end < message.size() && (message[end] & 0xc0) == 0x80) --end;
  message.resize(std::min(end, message.size()));
  return {static_cast<grpc::StatusCode>(status.code()), message, ErrorDetails(status, message)};
}

}  // namespace understory
