#include "server/calls/rows_call.h"

#include <algorithm>
#include <cmath>

#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/wire.h"
#include "server/calls/shadows.h"
#include "server/scoring/groups.h"

namespace understory {
namespace {

constexpr size_t kMostPieces = 4;
constexpr double kQuickNanoseconds = 2e6;
constexpr double kPieceNanoseconds = 25e6;  // For each thread.
constexpr int64_t kFewestPieceRows = 64;
constexpr double kCallNanoseconds = 100e3;  // Besides the kernels: mostly gRPC's.
constexpr double kGpuSpeedup = 50;          // A cautious guess, for sizing queues and limits alone.
constexpr int64_t kMostPieceBytes = 64 << 20;
constexpr int64_t kMessageBytesPerWireByte = 4;
constexpr int64_t kTextBytesPerWireByte = 6;

double DeviceNanoseconds(const Query& query) {
  return query.row_nanoseconds / (query.on_gpu ? kGpuSpeedup : 1);
}

int64_t ContributionBytesPerRow(const Query& query) {
  if (query.task != Task::kExplain || query.engines == nullptr) return 0;
  const Shape shape = query.engines->cpu->shape();
  return 4 * (shape.outputs * shape.contributors + shape.pairs);
}

// How many rows' contributions a piece may hold. That matters where they are far larger than its
// reply, as they are for reasons.
int64_t RowsInMemory(const Query& query) {
  return std::max<int64_t>(1, kMostPieceBytes / (ContributionBytesPerRow(query) + 1));
}

}  // namespace

absl::Status RowsCall::PinModel(const std::string& name) {
  if (model_ == nullptr) {
    ASSIGN_OR_RETURN(model_, env().repository.Pin(name, caller().key));
    pinned_as_ = caller().asked_for.empty() ? name : caller().asked_for;
    return absl::OkStatus();
  }
  const v1::ModelVersion& id = model_->id();
  if (name.empty() || name == pinned_as_ || name == id.name() ||
      name == absl::StrCat(id.name(), ":", id.version())) {
    return absl::OkStatus();
  }
  return Invalid("this stream is for ", Quote(id.name()), " version ", id.version(),
                 "; open another for ", Quote(name));
}

absl::Status RowsCall::PinModelWithTrees(const std::string& name) {
  RETURN_IF_ERROR(PinModel(name));
  return model_->has_trees() ? absl::OkStatus()
                             : Invalid("this is preprocessing alone, and has no trees");
}

void RowsCall::Restart() {
  model_ = nullptr;
  rows_accepted_ = 0;
}

absl::StatusOr<HeldQuery> RowsCall::BindRows(std::shared_ptr<const Request> request,
                                             const Schema& schema, const Records& records,
                                             const v1::Batch* batch, bool keep_going) {
  if (!records.empty() && batch != nullptr) {
    return Invalid("the request has both records and a batch; send one");
  }
  HeldQuery query{{.records = records.empty() ? nullptr : &records,
                   .first_row = rows_accepted_,
                   .keep_going = keep_going,
                   .one_reply = AnswersWhole()},
                  model_,
                  std::move(request)};
  if (setting().loan != nullptr) query.kept = setting().loan->answers;
  if (records.empty()) query.batch = batch != nullptr ? batch : &v1::Batch::default_instance();
  ASSIGN_OR_RETURN(query.rows, BindTo(schema, query, keep_going));
  rows_accepted_ += query.rows.count;
  return query;
}

absl::StatusOr<HeldQuery> RowsCall::BindAgain(const HeldQuery& query,
                                              std::shared_ptr<const ServedModel> model) {
  HeldQuery again{
      {.records = query.records, .first_row = query.first_row, .keep_going = query.keep_going},
      std::move(model),
      query.request,
      query.batch};
  ASSIGN_OR_RETURN(again.rows, BindTo(again.model->scorer().schema(), query, query.keep_going));
  return again;
}

absl::StatusOr<Rows> RowsCall::BindTo(const Schema& schema, const HeldQuery& query,
                                      bool keep_going) {
  const BindOptions options{.first_row = query.first_row,
                            .outputs = model_->has_trees() ? model_->scorer().outputs() : 1,
                            .keep_going = keep_going,
                            .claim = [this](int64_t more) { return Claim(kind(), more); },
                            .loan = setting().loan.get()};
  return query.records != nullptr ? Bind(schema, *query.records, options)
                                  : Bind(schema, *query.batch, options);
}

absl::Status RowsCall::CheckReply(const HeldQuery& query) const {
  const int64_t rows = query.rows.count;
  if (query.capacity.outputs) {
    return absl::OutOfRangeError("one row's reply would pass 4 MiB; use the streaming call");
  }
  if (setting().as_text) return absl::OkStatus();  // Its claim on memory bounds it.
  const int64_t most = std::min(query.capacity.rows, RowsInMemory(query));
  if (rows > most) {
    return absl::OutOfRangeError(
        absl::StrCat("the ", most < query.capacity.rows ? "contributions of " : "reply to ", rows,
                     " rows would pass ", most < query.capacity.rows ? 64 : 4,
                     " MiB; send at most ", most, " at a time, or use the streaming call"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Messages> RowsCall::IfItFits(std::unique_ptr<google::protobuf::Message> reply,
                                            std::string_view remedy) const {
  if (setting().as_text || reply->ByteSizeLong() <= kMaxReplyBytes) {
    return OneMessage(std::move(reply));
  }
  return absl::OutOfRangeError(absl::StrCat("the reply would pass 4 MiB; ", remedy));
}

absl::Status RowsCall::CheckSize(const HeldQuery& query) const {
  const int64_t rows = query.rows.count;
  if (AnswersWhole()) RETURN_IF_ERROR(CheckReply(query));
  const double row_seconds = DeviceNanoseconds(query) / 1e9;
  const bool counts_all = AnswersWhole() && rows != 1;
  const double limit = counts_all ? env().most_unary_seconds : env().options.max_work_seconds;
  if (row_seconds * (counts_all ? rows : 1) <= limit) return absl::OkStatus();
  const bool has_background = query.explain != nullptr && query.explain->background_rows > 0;
  if (row_seconds > limit) {
    return absl::OutOfRangeError(absl::StrCat(
        "one row would take about ", row_seconds, " s, and the limit is ", limit,
        has_background ? "; lower the background's rows with sample" : "; ask for less"));
  }
  return absl::OutOfRangeError(
      absl::StrCat(rows, " rows would take about ", row_seconds * rows, " s, and the limit is ",
                   limit, "; send at most ", static_cast<int64_t>(limit / row_seconds),
                   " at a time", has_background ? ", lower the background's rows with sample" : "",
                   CanBeStreamed() ? ", or use the streaming call" : ""));
}

int64_t RowsCall::RowBytes(const HeldQuery& query) const {
  int64_t wire = kMaxReplyBytes / query.capacity.rows;
  if (query.capacity.outputs) wire *= query.model->scorer().outputs() / *query.capacity.outputs + 1;
  const int64_t results = std::max(wire, ContributionBytesPerRow(query));
  // A batch's reply takes over the results' arrays. Records and reasons are many small messages.
  const bool has_messages =
      query.records != nullptr || (query.explain != nullptr && query.explain->reasons);
  return results + (has_messages ? kMessageBytesPerWireByte * wire : 0) + wire;
}

int64_t RowsCall::HeldRowBytes(const HeldQuery& query) const {
  if (!setting().as_text) return RowBytes(query) + query.record_bytes;
  const int64_t names = query.explain != nullptr && !query.explain->reasons
                            ? query.explain->grouping->all_name_bytes
                            : 0;
  return RowBytes(query) + kTextBytesPerWireByte * (kMaxReplyBytes / query.capacity.rows) +
         2 * names + query.record_bytes;
}

// Null unless the caller named a label that has a shadow, and this request falls in its share.
std::shared_ptr<const ServedModel> RowsCall::DrawShadow(const HeldQuery& query) const {
  if (recorded() != Recorded::kEachRow || !query.observed || env().shadows == nullptr) {
    return nullptr;
  }
  const auto [shadow, share] = env().repository.ShadowOf(pinned_as_);
  if (shadow == nullptr || shadow == query.model) return nullptr;
  return 0x1p-64 * RandomBits() < share ? shadow : nullptr;
}

// A piece is bounded by its reply, by its memory and, on the CPU, by its time.
int64_t RowsCall::PieceRows(const HeldQuery& query, int64_t row_bytes) const {
  if (AnswersWhole()) return query.rows.count;
  const int64_t piece_bytes =
      std::clamp(env().admission.limit().bytes / 8, 2 * kMaxReplyBytes, kMostPieceBytes);
  const int64_t most = std::clamp<int64_t>(piece_bytes / row_bytes, 1, query.capacity.rows);
  if (query.on_gpu) return most;
  const int64_t threads = env().resources.devices.options().threads;
  // Work without engines has no pauses, so its pieces are as short as a scheduler's turns.
  const double time =
      query.engines != nullptr ? kPieceNanoseconds * threads : kQuickNanoseconds / 2;
  const double rows = time / (query.row_nanoseconds + 1);
  return std::min<int64_t>(most,
                           (std::llround(rows / kFewestPieceRows) + threads) * kFewestPieceRows);
}

absl::Status RowsCall::Enqueue(HeldQuery query) {
  if (query.kept && !query.capacity.outputs) {
    query.capacity.rows = kMaxBatchRows;  // The answers stay on the GPU, so few bytes come back.
  }
  RETURN_IF_ERROR(CheckSize(query));
  RETURN_IF_ERROR(PrepareToRecord(query));
  query.shadow = DrawShadow(query);
  const int64_t row_bytes = HeldRowBytes(query);
  piece_rows_ = PieceRows(query, row_bytes);
  next_row_ = is_first_request() && !AnswersWhole() ? caller().resume_row - query.first_row : 0;
  if (next_row_ != 0 &&
      (next_row_ < 0 || next_row_ >= query.rows.count || !WholeGroups(query).empty())) {
    return Invalid("a stream resumes within its first request, and not with ranks or totals");
  }
  const bool quick = query.rows.count * query.row_nanoseconds <= kQuickNanoseconds &&
                     query.rows.count <= query.capacity.rows;
  // A piece is stretched to the end of a group, which fits in one reply.
  const int64_t most_rows =
      std::max(piece_rows_, WholeGroups(query).empty() ? 0 : query.capacity.rows);
  RETURN_IF_ERROR(Claim(quick ? Admission::Kind::kQuick : Admission::Kind::kBulk,
                        row_bytes * std::min(most_rows, query.rows.count)));
  query_ = std::make_shared<const HeldQuery>(std::move(query));
  return absl::OkStatus();
}

// A row that is cut by outputs is a piece of many replies, so only one is held at a time.
size_t RowsCall::MostPiecesAtOnce() const { return query_->capacity.outputs ? 1 : kMostPieces; }

void RowsCall::StartPiece(Done done) {
  const std::shared_ptr<const HeldQuery> query = query_;
  const Piece piece{next_row_, RowsInPiece(*query, next_row_, piece_rows_),
                    kind() == Admission::Kind::kQuick, cancelled_flag()};
  next_row_ += piece.count;
  if (next_row_ == query->rows.count) query_ = nullptr;

  const double work = kCallNanoseconds + piece.count * DeviceNanoseconds(*query);
  auto finish =
      [this, query, count = piece.count, done = std::move(done),
       queued = Take({std::llround(std::min(work, 1e18))}),
       held = Hold(HeldRowBytes(*query) * piece.count)](absl::StatusOr<Messages> messages) mutable {
        queued = {};
        if (!messages.ok()) return std::move(done)(messages.status());
        env().metrics.RecordRows(query->model->id().name(), setting().method, count);
        std::move(done)(Replies{*std::move(messages), std::move(held)});
      };
  Compute(*query, piece, std::move(finish));
}

void RowsCall::Compute(const HeldQuery& query, const Piece& piece, OnMessages done) {
  OnScored answer = [this, &query,
                     done = std::move(done)](absl::StatusOr<ScoredRows> scored) mutable {
    if (!scored.ok()) return std::move(done)(scored.status());
    const auto [queue, transfer, compute, on_gpu] = scored->results.timing;
    env().metrics.RecordStages(query.model->id().name(), on_gpu, queue, transfer, compute);
    if (query.shadow != nullptr && scored->first == 0) {
      done = ThenShadowed(query, *scored, std::move(done));
    }
    if (query.record_bytes > 0) done = OnceRecorded(query, *scored, std::move(done));
    FollowUp(query, *std::move(scored), std::move(done));
  };
  if (query.task == Task::kTransform) {
    return query.model->transformer().Start(query, piece, std::move(answer));
  }
  query.model->scorer().Start(query, piece, std::move(answer));
}

RowsCall::OnMessages RowsCall::ThenShadowed(const HeldQuery& query, const ScoredRows& scored,
                                            OnMessages done) const {
  // `done` keeps the query alive, but the call may end within it.
  return [this, &query, sent = Shadows::Sent::Of(scored),
          done = std::move(done)](absl::StatusOr<Messages> messages) mutable {
    if (!messages.ok()) return std::move(done)(std::move(messages));
    Shadows& shadows = *env().shadows;
    const Admission::Ticket keeps_server_up = KeepOpen();
    std::move(done)(std::move(messages));
    shadows.Offer(query, std::move(sent));
  };
}

void RowsCall::FollowUp(const HeldQuery& query, ScoredRows scored, OnMessages done) {
  std::move(done)(UnlessOutOfMemory([&] { return Answer(query, std::move(scored)); }));
}

}  // namespace understory
