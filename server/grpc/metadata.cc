#include "server/grpc/metadata.h"

#include <grpc/grpc.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "models/batch/row_error.h"
#include "server/scheduler/overload.h"

namespace understory {
namespace {

constexpr int64_t kMostRows = int64_t{1} << 53;
constexpr int64_t kLongestPushbackMs = 4000;

std::string_view Header(const grpc::CallbackServerContext& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

// 0 unless the text is a whole number up to `most`.
int64_t CountIn(std::string_view text, int64_t most) {
  int64_t count = 0;
  return absl::SimpleAtoi(text, &count) && count >= 0 && count <= most ? count : 0;
}

}  // namespace

Caller Identify(grpc::CallbackServerContext& context) {
  Caller caller = Caller::Of(Header(context, "x-request-id"), Header(context, "traceparent"),
                             Header(context, "understory-key"), context.peer());
  const std::pair<std::string_view, std::string_view> rows =
      absl::StrSplit(Header(context, "understory-resume"), ',');
  caller.first_row = CountIn(rows.first, kMostRows);
  caller.resume_row = CountIn(rows.second, kMostRows);
  if (const auto left = context.deadline() - std::chrono::system_clock::now();
      left < std::chrono::years(1)) {
    caller.deadline = std::chrono::steady_clock::now() + left;
  }
  // A status from Finish would wait behind the replies that the client is not reading.
  grpc_call_ref(context.c_call());
  caller.abort = [call = std::shared_ptr<grpc_call>(context.c_call(), grpc_call_unref)](
                     const absl::Status& status) {
    grpc_call_cancel_with_status(call.get(), static_cast<grpc_status_code>(status.code()),
                                 std::string(status.message()).c_str(), nullptr);
  };
  // It goes in the trailer, since clients do not retry a call once a header has come back.
  context.AddTrailingMetadata("x-request-id", caller.request_id);
  return caller;
}

std::string CertificateOf(const grpc::CallbackServerContext& context) {
  const auto known = context.auth_context();
  if (known == nullptr) return "";
  const std::vector<grpc::string_ref> subjects = known->FindPropertyValues("x509_subject");
  return subjects.empty() ? "" : std::string(subjects[0].data(), subjects[0].size());
}

std::string_view AuthorizationOf(const grpc::CallbackServerContext& context) {
  return Header(context, "authorization");
}

void AddTrailers(const absl::Status& status, const v1::ModelVersion* model,
                 grpc::CallbackServerContext& context) {
  if (status.ok()) return;
  if (model != nullptr) {
    context.AddTrailingMetadata("understory-version", absl::StrCat(model->version()));
  }
  const std::optional<absl::Duration> delay = RetryDelay(status);
  if (!delay) return;
  // A pushback replaces the client's own backoff, so it must double as that would have.
  const int64_t tries = CountIn(Header(context, "grpc-previous-rpc-attempts"), 10);
  const int64_t mean =
      std::clamp<int64_t>(absl::ToInt64Milliseconds(*delay) << tries, 1, kLongestPushbackMs);
  // The delays are spread out, so that those who were refused together do not return together.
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
