#include "server/rpc/rows_call.h"

#include <algorithm>
#include <cmath>

#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/bind.h"
#include "server/model/prepare.h"
#include "server/rpc/room.h"

namespace understory {
namespace {

constexpr size_t kMostPieces = 4;
constexpr double kQuickNanoseconds = 2e6;
constexpr double kPieceNanoseconds = 25e6;  // For each thread.
constexpr int64_t kFewestPieceRows = 64;
constexpr double kCallNanoseconds = 100e3;  // Besides the kernels: mostly gRPC's.
constexpr double kGpuSpeedup = 50;          // A cautious guess, for sizing queues and limits alone.
constexpr int64_t kMostPieceBytes = 64 << 20;

bool PrefersGpu(const Query& query) {
  return query.engines != nullptr && query.engines->gpu != nullptr && !query.work.reproducible &&
         query.rows.count * query.row_nanoseconds >=
             query.model->gpu_from[static_cast<int>(query.work.task)];
}

// How many rows' results fit in a piece, where they are far larger than its reply.
int64_t RowsInMemory(const Query& query) {
  if (query.work.task != Task::kExplain || query.engines == nullptr) return INT64_MAX;
  const Shape shape = query.engines->cpu->shape();
  return std::max<int64_t>(
      1, kMostPieceBytes / (4 * (shape.outputs * shape.accounts + shape.pairs) + 1));
}

}  // namespace

absl::Status RowsCall::PinModel(const std::string& name) {
  if (model_ == nullptr) {
    ASSIGN_OR_RETURN(model_, backend().repository.Pin(name));
    pinned_as_ = name;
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

void RowsCall::Restart() {
  model_ = nullptr;
  rows_accepted_ = 0;
}

absl::StatusOr<Query> RowsCall::BeginQuery(std::shared_ptr<const Request> request,
                                           const Schema& schema, const Records& records,
                                           const v1::Batch& batch, bool has_batch,
                                           bool keep_going) {
  if (!records.empty() && has_batch) {
    return Invalid("the request has both records and a batch; send one");
  }
  Query query{.model = model_,
              .request = std::move(request),
              .records = records.empty() ? nullptr : &records,
              .first_row = rows_accepted_,
              .keep_going = keep_going};
  const BindOptions options{rows_accepted_, model_->plan().outputs(), keep_going};
  ASSIGN_OR_RETURN(query.rows,
                   records.empty() ? Bind(schema, batch, options) : Bind(schema, records, options));
  rows_accepted_ += query.rows.count;
  return query;
}

absl::Status RowsCall::CheckReply(const Query& query) const {
  const int64_t rows = query.rows.count;
  if (query.room.outputs < model_->plan().outputs()) {
    return absl::OutOfRangeError("one row's reply would pass 4 MiB; use the streaming call");
  }
  const int64_t room = std::min(query.room.rows, RowsInMemory(query));
  if (rows > room) {
    return absl::OutOfRangeError(
        absl::StrCat("the ", room < query.room.rows ? "contributions of " : "reply to ", rows,
                     " rows would pass ", room < query.room.rows ? 64 : 4, " MiB; send at most ",
                     room, " at a time, or use the streaming call"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Engines>> RowsCall::PrepareEngines(const Recipe& recipe,
                                                                        const v1::Background& sent,
                                                                        int64_t rows) {
  // What is found has had any failure reported, at load or by the call that prepared it.
  if (std::shared_ptr<const Engines> found = FindPrepared(*model_, recipe)) return found;
  Dispatcher& dispatcher = backend().dispatcher;
  ASSIGN_OR_RETURN(std::shared_ptr<const Engines> engines,
                   Prepare(*model_, recipe, sent, rows, dispatcher.resources()));
  const absl::Status& failure = engines->gpu_failure;
  dispatcher.NoteGpuResult(failure);
  if (!failure.ok() && dispatcher.resources().gpu_required) {
    return absl::IsDataLoss(failure) ? failure : absl::UnavailableError(failure.message());
  }
  if (absl::IsDataLoss(failure)) {
    backend().metrics.RecordMismatch(model_->id().name());
    backend().log({LogLine::Level::kError,
                   "self_check_failed",
                   absl::StrCat("an explanation runs on the CPU: ", failure.message()),
                   {{"model", model_->id().name()}}});
  }
  return engines;
}

absl::Status RowsCall::CheckSize(const Query& query) const {
  const int64_t rows = query.rows.count;
  if (AnswersWhole()) RETURN_IF_ERROR(CheckReply(query));
  const Engines& engines = query.engines != nullptr ? *query.engines : *model_->plain();
  const bool on_gpu =
      backend().dispatcher.resources().gpu && engines.gpu != nullptr && !query.work.reproducible;
  const double row_seconds = query.row_nanoseconds / (on_gpu ? kGpuSpeedup : 1) / 1e9;
  const double limit = backend().most_work_seconds;
  if (row_seconds * (AnswersWhole() ? rows : 1) <= limit) return absl::OkStatus();
  const bool has_background = query.recipe != nullptr && query.recipe->background_rows > 0;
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

absl::Status RowsCall::Adopt(Query query) {
  RETURN_IF_ERROR(CheckSize(query));
  const bool quick = query.rows.count * query.row_nanoseconds <= kQuickNanoseconds &&
                     !is_large_request() && query.rows.count <= query.room.rows;
  RETURN_IF_ERROR(Classify(quick ? Admission::Kind::kQuick : Admission::Kind::kBulk));
  on_gpu_ = backend().dispatcher.resources().gpu && PrefersGpu(query);
  piece_rows_ = AnswersWhole() ? query.rows.count : std::min(query.room.rows, RowsInMemory(query));
  if (!on_gpu_ && !AnswersWhole()) {
    const int threads = backend().dispatcher.cpu_threads();
    // Work without engines has no pauses, so its pieces are as short as slices.
    const double time =
        query.engines != nullptr ? kPieceNanoseconds * threads : kQuickNanoseconds / 2;
    const double rows = time / (query.row_nanoseconds + 1);
    piece_rows_ = std::min<int64_t>(
        piece_rows_, (std::llround(rows / kFewestPieceRows) + int64_t{threads}) * kFewestPieceRows);
  }
  next_row_ = 0;
  query_ = std::make_shared<const Query>(std::move(query));
  return absl::OkStatus();
}

size_t RowsCall::MostPiecesAtOnce() const {
  // A row that is cut by outputs is a piece of many replies.
  return query_->room.outputs < model_->plan().outputs() ? 1 : kMostPieces;
}

void RowsCall::StartPiece(Done done) {
  const std::shared_ptr<const Query> query = query_;
  const int64_t first = next_row_;
  const int64_t count = RowsInPiece(*query, first, piece_rows_);
  next_row_ += count;
  if (next_row_ == query->rows.count) query_ = nullptr;

  const double work =
      kCallNanoseconds + count * query->row_nanoseconds / (on_gpu_ ? kGpuSpeedup : 1);
  const int64_t bytes =
      std::max(kMaxReplyBytes / query->room.rows, kMostPieceBytes / RowsInMemory(*query)) * count;
  Admission& admission = backend().admission;
  auto finish =
      [this, query, first, count, done = std::move(done),
       queued = admission.Take(kind(), {std::llround(std::min(work, 1e18))}),
       held = admission.Take(kind(), {.bytes = bytes})](absl::StatusOr<Results> results) mutable {
        if (results.ok() && query->engines != nullptr) {
          const Timing& timing = results->timing;
          backend().metrics.RecordStages(query->model->id().name(), timing.on_gpu, timing.queue,
                                         timing.transfer, timing.compute);
        }
        absl::StatusOr<Replies> replies = !results.ok() ? results.status() : UnlessOutOfMemory([&] {
          return Answer(*query, first, count, *std::move(results));
        });
        queued = {};
        if (replies.ok()) {
          replies->held = std::move(held);
          backend().metrics.RecordRows(query->model->id().name(), setting().method, count);
        }
        std::move(done)(std::move(replies));
      };
  if (query->engines == nullptr) {
    return backend().dispatcher.Post(
        [finish = std::move(finish)]() mutable { finish(Results({}, {}, 0)); });
  }
  backend().dispatcher.Run({.engines = query->engines.get(),
                            .work = query->work,
                            .rows = &query->rows,
                            .first = first,
                            .count = count,
                            .row_nanoseconds = query->row_nanoseconds,
                            .on_gpu = on_gpu_,
                            .quick = kind() == Admission::Kind::kQuick,
                            .cancelled = cancelled_flag(),
                            .done = std::move(finish)});
}

}  // namespace understory
