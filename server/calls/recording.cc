// The part of RowsCall that holds answers back until the decision log has them.
#include "google/protobuf/util/field_mask_util.h"
#include "google/protobuf/util/json_util.h"
#include "models/base/status.h"
#include "server/calls/rows_call.h"
#include "server/decisions/decision_log.h"
#include "server/decisions/record.h"

namespace understory {
namespace {

constexpr std::string_view kNotOptions[] = {"model", "records", "batch", "labels", "weights"};

std::string JsonOf(const google::protobuf::Message& message) {
  std::string json;
  std::ignore = google::protobuf::util::MessageToJsonString(message, &json,
                                                            {.preserve_proto_field_names = true});
  return json;
}

}  // namespace

absl::Status RowsCall::NoteOptions(const google::protobuf::Message& request) {
  if (env().decisions == nullptr || recorded() == Recorded::kNothing) return absl::OkStatus();
  if (KeepsFirstOptions() && !is_first_request()) return absl::OkStatus();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  request.GetReflection()->ListFields(request, &fields);
  google::protobuf::FieldMask mask;
  for (const auto* field : fields) {
    if (std::ranges::count(kNotOptions, field->name()) == 0) mask.add_paths(field->name());
  }
  options_json_ = "{}";
  if (mask.paths().empty()) return absl::OkStatus();
  const std::unique_ptr<google::protobuf::Message> options(request.New());
  google::protobuf::util::FieldMaskUtil::MergeMessageTo(request, mask, {}, options.get());
  options_json_ = JsonOf(*options);
  // The call, the query and a record each hold a copy, which a background can make large.
  return Claim(kind(), 4 * std::ssize(options_json_));
}

absl::Status RowsCall::PrepareToRecord(HeldQuery& query) const {
  if (env().decisions == nullptr || recorded() != Recorded::kEachRow) return absl::OkStatus();
  RETURN_IF_ERROR(env().decisions->status());
  query.asked_for = pinned_as_;
  query.options_json = options_json_;
  // Where rows are only being tried, the reply is recorded as well.
  query.record_bytes = RecordBytesPerRow(*query.model, query, AnswersWhole()) +
                       (query.observed ? 0 : RowBytes(query));
  return absl::OkStatus();
}

RecordHeading RowsCall::HeadingOf(std::string_view kind, const ServedModel& model,
                                  std::string_view asked_for, std::string_view options) const {
  const Caller& from = caller();
  return {.kind = kind,
          .request_id = from.request_id,
          .token_name = from.token_name,
          .certificate = from.certificate,
          .peer = from.connection,
          .method = setting().method,
          .asked_for = asked_for,
          .model = &model.id(),
          .options = options};
}

RowsCall::OnMessages RowsCall::OnceRecorded(const HeldQuery& query, const ScoredRows& scored,
                                            OnMessages done) const {
  RecordHeading heading = HeadingOf("call", *query.model, query.asked_for, query.options_json);
  auto records = UnlessOutOfMemory([&]() -> absl::StatusOr<std::vector<std::string>> {
    return RecordsOfRows(heading, query.model->scorer(), scored);
  });
  heading.kind = "reply";
  return [this, &query, heading, records = std::move(records),
          done = std::move(done)](absl::StatusOr<Messages> messages) mutable {
    if (!messages.ok()) return std::move(done)(std::move(messages));
    if (!records.ok()) return std::move(done)(records.status());
    // Rows that are only being tried get answers of other kinds, such as recourse.
    Commit(*std::move(records), query.observed ? nullptr : &heading, *std::move(messages),
           std::move(done));
  };
}

void RowsCall::Commit(std::vector<std::string> records, const RecordHeading* reply,
                      Messages messages, OnMessages done) const {
  for (size_t i = 0; reply != nullptr && i < messages.size(); ++i) {
    const std::string json = JsonOf(*messages[i]);
    RecordHeading heading = *reply;
    heading.detail = json;
    records.push_back(RecordOfEvent(heading));
  }
  auto release = [messages = std::move(messages),
                  done = std::move(done)](const absl::Status& status) mutable {
    if (!status.ok()) return std::move(done)(status);
    std::move(done)(std::move(messages));
  };
  // Sending a reply would hold up the log's thread.
  env().decisions->Append(
      std::move(records), [&devices = env().resources.devices,
                           release = std::move(release)](absl::Status status) mutable {
        devices.Post([release = std::move(release), status = std::move(status)]() mutable {
          release(status);
        });
      });
}

void RowsCall::ConcludeWith(absl::StatusOr<Messages> messages, Done done) const {
  auto send = [done = std::move(done)](absl::StatusOr<Messages> last) mutable {
    if (!last.ok()) return std::move(done)(last.status());
    std::move(done)(Replies{*std::move(last)});
  };
  if (!messages.ok() || env().decisions == nullptr) return send(std::move(messages));
  const RecordHeading heading = HeadingOf("reply", *model_, pinned_as_, options_json_);
  Commit({}, &heading, *std::move(messages), std::move(send));
}

}  // namespace understory
