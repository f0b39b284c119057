#include "server/http/errors.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "models/base/text.h"
#include "models/batch/row_error.h"
#include "server/scheduler/overload.h"

namespace understory::http {
namespace {

constexpr std::string_view kStatusPayload = "understory/http-status";

struct Meaning {
  absl::StatusCode code;
  int status;
  const char* in_mlflow;
};

constexpr Meaning kMeanings[] = {{absl::StatusCode::kInvalidArgument, 400, "BAD_REQUEST"},
                                 {absl::StatusCode::kFailedPrecondition, 400, "BAD_REQUEST"},
                                 {absl::StatusCode::kUnauthenticated, 401, "UNAUTHENTICATED"},
                                 {absl::StatusCode::kPermissionDenied, 403, "PERMISSION_DENIED"},
                                 {absl::StatusCode::kNotFound, 404, "RESOURCE_DOES_NOT_EXIST"},
                                 {absl::StatusCode::kDeadlineExceeded, 408, "DEADLINE_EXCEEDED"},
                                 {absl::StatusCode::kOutOfRange, 413, "RESOURCE_EXHAUSTED"},
                                 {absl::StatusCode::kResourceExhausted, 413, "RESOURCE_EXHAUSTED"},
                                 {absl::StatusCode::kUnimplemented, 501, "NOT_IMPLEMENTED"},
                                 {absl::StatusCode::kUnavailable, 503, "TEMPORARILY_UNAVAILABLE"},
                                 {absl::StatusCode::kCancelled, 503, "TEMPORARILY_UNAVAILABLE"},
                                 {absl::StatusCode::kInternal, 500, "INTERNAL_ERROR"}};

}  // namespace

Reply ErrorReply(const absl::Status& status, bool as_mlflow) {
  const Meaning& meaning =
      *std::ranges::find(kMeanings, std::end(kMeanings) - 1, status.code(), &Meaning::code);
  const std::string message = JsonString(status.message());
  Reply reply{meaning.status};
  if (const auto own = status.GetPayload(kStatusPayload)) {
    std::ignore = absl::SimpleAtoi(std::string(*own), &reply.status);
  }
  reply.body =
      as_mlflow ? absl::StrCat(R"({"error_code":")", meaning.in_mlflow, R"(","message":)", message)
                : absl::StrCat(R"({"error":)", message, R"(,"code":")",
                               absl::StatusCodeToString(status.code()), "\"");
  const RowError place = RowError::Of(status);
  if (!place.kind.empty()) absl::StrAppend(&reply.body, R"(,"kind":)", JsonString(place.kind));
  if (place.row) absl::StrAppend(&reply.body, R"(,"row":)", *place.row);
  if (place.column) absl::StrAppend(&reply.body, R"(,"column":)", JsonString(*place.column));
  reply.body += "}\n";
  if (reply.status == 401) reply.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (reply.status == 503) {
    const absl::Duration delay =
        absl::Ceil(RetryDelay(status).value_or(absl::Seconds(1)), absl::Seconds(1));
    reply.headers.emplace_back("Retry-After",
                               absl::StrCat(std::max<int64_t>(absl::ToInt64Seconds(delay), 1)));
  }
  return reply;
}

absl::Status WithHttpStatus(int code, absl::Status status) {
  status.SetPayload(kStatusPayload, absl::Cord(absl::StrCat(code)));
  return status;
}

}  // namespace understory::http
