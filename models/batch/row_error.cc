#include "models/batch/row_error.h"

#include "models/base/status.h"
#include "models/base/text.h"
#include "understory/v1/errors.pb.h"

namespace understory {
namespace {

constexpr std::string_view kKindPayload = "understory/kind";
constexpr std::string_view kRowPayload = "understory/row";
constexpr std::string_view kColumnPayload = "understory/column";
constexpr std::string_view kErrorInfoUrl = "type.googleapis.com/google.rpc.ErrorInfo";
constexpr std::string_view kDomain = "understory";
constexpr size_t kLongestColumn = 500;  // A longer name is left out, since trailers are small.

std::optional<std::string> Payload(const absl::Status& status, std::string_view key) {
  const std::optional<absl::Cord> value = status.GetPayload(key);
  return value ? std::optional(std::string(*value)) : std::nullopt;
}

std::string KindOf(const absl::Status& status, ErrorKind otherwise) {
  constexpr const char* kNames[] = {"",         "MISSING",    "UNSEEN", "OUT_OF_RANGE",
                                    "INFINITE", "UNREADABLE", "ABSENT", "REPEATED"};
  return Payload(status, kKindPayload).value_or(kNames[static_cast<int>(otherwise)]);
}

}  // namespace

RowError RowError::Of(const absl::Status& status) {
  return {Payload(status, kKindPayload).value_or(""),
          ParseInteger(Payload(status, kRowPayload).value_or("")), Payload(status, kColumnPayload)};
}

absl::Status RowError::AttachTo(absl::Status status) const {
  status.SetPayload(kKindPayload, absl::Cord(kind));
  if (row) status.SetPayload(kRowPayload, absl::Cord(absl::StrCat(*row)));
  if (column) status.SetPayload(kColumnPayload, absl::Cord(*column));
  return status;
}

absl::Status AtCell(const absl::Status& status, int64_t row, std::string_view column,
                    ErrorKind kind) {
  if (status.ok()) return status;
  return AtRow(AboutColumn(status, column, kind), row, kind, ", column " + Quote(column));
}

absl::Status AtRow(const absl::Status& status, int64_t row, ErrorKind kind,
                   std::string_view within) {
  if (status.ok()) return status;
  const std::string place = absl::StrCat("row ", row + 1, within);
  absl::Status located = RowError{KindOf(status, kind), row}.AttachTo(At(status, place));
  located.SetPayload(kPlacePayload, absl::Cord(place));
  return located;
}

absl::Status AboutColumn(const absl::Status& status, std::string_view column, ErrorKind kind) {
  return RowError{.kind = KindOf(status, kind), .column = std::string(column)}.AttachTo(status);
}

absl::Status WithoutRow(absl::Status status) {
  status.ErasePayload(kRowPayload);
  return status;
}

std::string WithoutValues(const absl::Status& status) {
  const std::optional<std::string> place = Payload(status, kPlacePayload);
  if (!place) return std::string(status.message());
  return absl::StrCat(*place, " is wrong (", RowError::Of(status).kind,
                      "); ListModels or describe tells how");
}

std::string ErrorDetails(const absl::Status& status, std::string_view message) {
  const auto [kind, row, column] = RowError::Of(status);
  if (kind.empty()) return "";
  v1::ErrorInfo info;
  info.set_reason(kind);
  info.set_domain(kDomain);
  if (row) (*info.mutable_metadata())["row"] = absl::StrCat(*row);
  if (column && column->size() <= kLongestColumn) (*info.mutable_metadata())["column"] = *column;
  v1::RpcStatus details;
  details.set_code(status.raw_code());
  details.set_message(message);
  google::protobuf::Any& any = *details.add_details();
  any.set_type_url(kErrorInfoUrl);
  any.set_value(info.SerializeAsString());
  return details.SerializeAsString();
}

absl::Status WithErrorDetails(absl::Status status, std::string_view details) {
  v1::RpcStatus parsed;
  if (!parsed.ParseFromString(details)) return status;
  for (const google::protobuf::Any& any : parsed.details()) {
    v1::ErrorInfo info;
    if (any.type_url() != kErrorInfoUrl || !info.ParseFromString(any.value())) continue;
    if (info.domain() != kDomain) continue;
    RowError error{info.reason()};
    if (info.metadata().contains("row")) error.row = ParseInteger(info.metadata().at("row"));
    if (info.metadata().contains("column")) error.column = info.metadata().at("column");
    return error.AttachTo(std::move(status));
  }
  return status;
}

}  // namespace understory
