#include "server/scoring/transformer.h"

#include "models/base/status.h"
#include "models/preprocessing/fitted.h"

namespace understory {

absl::StatusOr<Transformer> Transformer::Create(v1::Preprocessing state, bool for_one_call,
                                                const Resources& resources) {
  RETURN_IF_ERROR(CheckFormatVersion(state.format_version()));
  if (state.features().empty()) return Invalid("it has no features");
  ASSIGN_OR_RETURN(const Program program, CompileFitted(state));
  Devices& devices = resources.devices;
  ASSIGN_OR_RETURN(Engines engines, Engines::Load(Plan::Compile(program), devices));
  const auto memory = std::make_shared<Reservation>(resources.memory);
  RETURN_IF_ERROR(memory->Resize(engines.plan->Bytes()));
  engines.memory = memory;
  if (!for_one_call || devices.options().gpu_required || devices.options().gpu_min_rows > 0) {
    RETURN_IF_ERROR(engines.Warm({}, "", devices));
    RETURN_IF_ERROR(FindCrossover(engines, "", devices));
  }
  return Create(std::move(state), std::make_shared<Engines>(std::move(engines)), devices);
}

absl::StatusOr<Transformer> Transformer::Create(v1::Preprocessing state,
                                                std::shared_ptr<const Engines> engines,
                                                Devices& devices) {
  Transformer transformer(std::move(state), std::move(engines), devices);
  for (const auto* values : {&transformer.state_.derived(), &transformer.state_.features()}) {
    for (const v1::Preprocessing::Feature& value : *values) {
      for (const v1::Step& step : value.steps()) transformer.is_coarse_ |= step.bin().coarse();
    }
  }
  if (transformer.state_.has_label()) {
    ASSIGN_OR_RETURN(const Column column, LabelColumn(transformer.state_.label()));
    ASSIGN_OR_RETURN(Schema schema, Schema::Create({{column}}));
    transformer.label_ = Program::Direct(std::move(schema));
  }
  return transformer;
}

absl::Status Transformer::CheckIsExact() const {
  if (!is_coarse_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "this bundle knows a step, such as a power transform, only as finely as its trees test it, "
      "so "
      "it gives predictions and explanations but no features; use the pipeline's own transform");
}

void Transformer::Accept(Query& query) const {
  query.task = Task::kTransform;
  query.engines = engines_;
  query.row_nanoseconds = engines_->cost.RowNanoseconds(query.task);
  query.on_gpu = devices_.PrefersGpu(*engines_, {query.task}, query.CpuNanoseconds());
}

void Transformer::Start(const Query& query, const Piece& piece, OnScored done) const {
  KeptAnswers kept = query.kept;
  kept.first_row = query.first_row + piece.first;
  // Only the host knows which rows had a cell that it could not convert.
  if (!query.on_gpu || !query.rows.unreadable.empty()) kept = {};
  auto results = UnlessOutOfMemory([&]() -> absl::StatusOr<std::unique_ptr<Results>> {
    return std::make_unique<Results>(query.engines->cpu->shape(), query.task, piece.count, kept);
  });
  if (!results.ok()) return std::move(done)(results.status());
  Job job{.work = {query.task, query.reproducible},
          .part = {&query.rows, piece.first, piece.count, results->get()},
          .quick = piece.quick,
          .cancelled = piece.cancelled};
  job.done = [&query, first = piece.first, results = *std::move(results),
              done = std::move(done)](const absl::Status& status) mutable {
    std::move(done)(!status.ok() ? status : UnlessOutOfMemory([&] {
      return ScoredRows::From(query, first, std::move(*results));
    }));
  };
  devices_.Run(std::move(job), *query.engines, query.row_nanoseconds, query.on_gpu);
}

}  // namespace understory
