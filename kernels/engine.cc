#include "kernels/engine.h"

#include <algorithm>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "models/base/status.h"

namespace understory {

Results::Results(const Shape& shape, Task task, int64_t rows, KeptAnswers kept)
    : kept(kept),
      features(task == Task::kTransform && !kept ? rows * shape.features : 0),
      margins(task == Task::kTransform || kept ? 0 : rows * shape.outputs),
      predictions(margins.span().size()),
      contributions(task == Task::kExplain && !kept ? rows * shape.outputs * shape.contributors
                                                    : 0),
      pairs(task == Task::kExplain ? rows * shape.pairs : 0),
      faults(rows, kNoFault),
      flags(rows * shape.flags) {}

void Results::AddCounts(uint32_t column, ColumnCounts more) {
  if (more == ColumnCounts{}) return;
  const MutexLock lock(*mutex_);
  ColumnCounts& total = counts[column];
  total.missing += more.missing;
  total.unseen += more.unseen;
}

void Results::AddTransfer(std::chrono::nanoseconds time) {
  const MutexLock lock(*mutex_);
  timing.transfer += time;
}

absl::Status ForEachPass(std::span<const Part> parts, int64_t capacity,
                         absl::FunctionRef<absl::Status(std::span<const Part>, int64_t rows)> run) {
  absl::InlinedVector<Part, 8> pass;
  int64_t filled = 0;
  for (const Part& part : parts) {
    for (int64_t done = 0; done < part.count;) {
      const int64_t take = std::min(part.count - done, capacity - filled);
      pass.push_back(part.Subpart(done, take));
      done += take;
      filled += take;
      if (filled < capacity) continue;
      RETURN_IF_ERROR(run(pass, std::exchange(filled, 0)));
      pass.clear();
    }
  }
  return filled == 0 ? absl::OkStatus() : run(pass, filled);
}

absl::Status Engine::Run(Work work, std::span<const Part> parts, Pause pause) const {
  int64_t rows = 0;
  for (const Part& part : parts) rows += part.count;
  return WithStages(work, rows, [&](Stages& stages) {
    return ForEachPass(parts, Capacity(work), [&](std::span<const Part> pass, int64_t /*rows*/) {
      if (!pause()) return Interrupted();
      RETURN_IF_ERROR(stages.Encode(pass));
      if (work.task != Task::kTransform) RETURN_IF_ERROR(stages.Score(pause));
      return stages.Finish(pass);
    });
  });
}

absl::StatusOr<Results> Engine::Run(Work work, const Rows& rows) const {
  Results results(shape(), work.task, rows.count);
  const Part whole{.rows = &rows, .count = rows.count, .results = &results};
  RETURN_IF_ERROR(Run(work, {&whole, 1}));
  return results;
}

}  // namespace understory
