// Prepares the engines for each way of explaining a model, and keeps those that were used last.
//
// The plain explanation's engines are made at load. Any other needs a layout, a background or a
// plan of pairs, which can take seconds to make. A background that came with a request, or a sample
// of one in the bundle, is never kept. All of these count against Resources::prepared.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "models/base/mutex.h"
#include "server/scoring/explain_settings.h"

namespace understory {

// The estimated work in explaining one row. If `engines` is null, as they are not yet prepared, it
// assumes that every tree will get its tables.
double ExplainNanoseconds(const ExplainSettings& settings, const Engines* engines);

// A guess at the work in preparing the engines, which is good enough to put such work in order.
double PreparingNanoseconds(const ExplainSettings& settings);

// Preparation calls this at short intervals, and stops with its error. It may run other work first.
using GoOn = absl::FunctionRef<absl::Status()>;

// Safe to use concurrently. Keeps a reference to the model.
class ExplainerCache {
 public:
  ExplainerCache(const CompiledModel& model, Resources resources)
      : model_(model), resources_(std::move(resources)) {}

  // It is quick, and returns null if Prepare is needed. Engines that found the GPU short of memory
  // need it again: for the next request, and then ever more rarely while the shortage lasts.
  std::shared_ptr<const Engines> Find(const ExplainSettings& settings);

  // `sent` is the request's background. `rows` is how many are to be explained, which says whether
  // it would pay to make tables for that background, or to put it on the GPU, where lent rows
  // are already. If its memory is short, the error is as for Claim.
  absl::StatusOr<std::shared_ptr<const Engines>> Prepare(const ExplainSettings& settings,
                                                         const v1::Background& sent, int64_t rows,
                                                         bool is_lent, GoOn go_on);

  // Drops the engines that have not been asked for in this long. Calls in flight keep theirs.
  void Forget(absl::Duration unused);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Engines> engines;
    int64_t retry_after = 0;  // How many requests may use them before the GPU is tried again.
    int64_t uses = 0;
    absl::Time last_use = absl::Now();
  };

  // Counts a use, and returns a copy. Its engines are null if there is no such entry.
  Entry Lookup(const ExplainSettings& settings);
  absl::StatusOr<Engines> PrepareOnCpu(const ExplainSettings& settings, const v1::Background& sent,
                                       int64_t rows, GoOn go_on) const;

  const CompiledModel& model_;
  const Resources resources_;
  Mutex mutex_;
  std::list<Entry> recent_ ABSL_GUARDED_BY(mutex_);  // The most recently used is first.
};

}  // namespace understory
