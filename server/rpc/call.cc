#include "server/rpc/call.h"

#include <utility>

#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/bind.h"
#include "server/rpc/room.h"
#include "server/rpc/sequences.h"

namespace understory {

absl::Status Call::PinModel(const std::string& name) {
  if (model_ == nullptr) {
    ASSIGN_OR_RETURN(model_, backend_.repository.Pin(name));
    return absl::OkStatus();
  }
  const v1::ModelVersion& id = model_->id();
  if (name.empty() || name == id.name() || name == absl::StrCat(id.name(), ":", id.version())) {
    return absl::OkStatus();
  }
  return Invalid("this stream is for ", Quote(id.name()), " version ", id.version(),
                 "; open another for ", Quote(name));
}

template <typename Request>
absl::StatusOr<std::shared_ptr<const Query>> Call::AcceptAs(Parse parse) {
  auto request = std::make_unique<Request>();
  if (!parse(*request)) {
    return Invalid("the message is not a valid ", Request::descriptor()->name(),
                   "; are its strings UTF-8?");
  }
  RETURN_IF_ERROR(PinModel(request->model()));
  if (task_ == Task::kExplain && !model_->plan->unexplainable.empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("this model cannot be explained: ", model_->plan->unexplainable));
  }
  Query query{.model = model_,
              .work = {task_, request->reproducible()},
              .sequences = request->sequences(),
              .keep_going = request->keep_going(),
              .as_records = !request->records().empty(),
              .first_row = rows_accepted_};
  if constexpr (std::is_same_v<Request, v1::ExplainRequest>) query.work.sparse = request->sparse();
  if (query.as_records && request->has_batch()) {
    return Invalid("the request has both records and a batch; send one");
  }
  const BindOptions options{rows_accepted_, model_->plan->outputs(), query.keep_going};
  ASSIGN_OR_RETURN(query.rows, query.as_records
                                   ? Bind(model_->schema(), request->records(), options)
                                   : Bind(model_->schema(), request->batch(), options));
  RETURN_IF_ERROR(CheckSequenceOptions(query));
  ASSIGN_OR_RETURN(query.room, RoomFor(query));
  query.request = std::move(request);
  rows_accepted_ += query.rows.count;
  return std::make_shared<const Query>(std::move(query));
}

absl::StatusOr<std::shared_ptr<const Query>> Call::Accept(Parse parse) {
  return UnlessOutOfMemory([&] {
    return task_ == Task::kExplain ? AcceptAs<v1::ExplainRequest>(parse)
                                   : AcceptAs<v1::PredictRequest>(parse);
  });
}

void Call::Start(std::shared_ptr<const Query> query, int64_t first, int64_t count, Done done) {
  const ServedModel& model = *query->model;
  auto room = UnlessOutOfMemory([&]() -> absl::StatusOr<std::unique_ptr<Results>> {
    return std::make_unique<Results>(model.plan->shape(query->work), task_, count);
  });
  if (!room.ok()) return std::move(done)(room.status());
  std::unique_ptr<Results> results = *std::move(room);
  Scheduler& scheduler =
      model.RunsOnGpu(query->work) ? backend_.gpu_scheduler : backend_.cpu_scheduler;
  Job job{.engine = &model.EngineFor(query->work),
          .work = query->work,
          .part = {&query->rows, first, count, results.get()},
          .slice_rows = model.SliceRows(query->work),
          .cancelled = &cancelled_};
  job.done = [this, first, count, query = std::move(query), results = std::move(results),
              done = std::move(done)](const absl::Status& status) mutable {
    absl::StatusOr<Replies> replies = !status.ok() ? status : UnlessOutOfMemory([&] {
      return MakeReplies(*query, first, std::move(*results));
    });
    if (replies.ok()) backend_.metrics.RecordRows(query->model->id().name(), method_, count);
    std::move(done)(std::move(replies));
  };
  scheduler.Submit(std::move(job));
}

void Call::End(const absl::Status& status) const {
  backend_.metrics.RecordCall(model_ == nullptr ? "" : model_->id().name(), method_, status.code(),
                              start_);
}

}  // namespace understory
