// One version of a model as the server holds it: its scorer, its description and its statistics.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/model/signature.h"
#include "server/model/usage.h"
#include "server/scoring/scorer.h"
#include "server/telemetry/drift_monitor.h"
#include "server/telemetry/traffic.h"
#include "understory/v1/models.pb.h"

namespace understory {

// Safe to use concurrently. Holding a pointer to it pins the version.
class ServedModel {
 public:
  using Loaded = absl::StatusOr<std::shared_ptr<const ServedModel>>;

  // Compiles, uploads, warms and checks a bundle. Errors start with `place`, its path. Drift is
  // measured in at most `watched_columns` columns, and not at all if that is 0.
  static Loaded Load(Bundle bundle, const std::string& place, const v1::ModelVersion& id,
                     const Resources& resources, int64_t watched_columns = 0);
  // Preprocessing alone. Without a name in `id`, it is for the one call that brought it.
  static Loaded Load(v1::Preprocessing state, const v1::ModelVersion& id,
                     const Resources& resources);

  const v1::ModelVersion& id() const { return description_.id(); }
  const v1::Model& description() const { return description_; }

  const Transformer& transformer() const { return has_trees() ? scorer_->transformer() : *alone_; }
  bool has_trees() const { return scorer_ != nullptr; }
  // These need trees, which every model in a repository has.
  const Scorer& scorer() const { return *scorer_; }
  const Signature& signature() const { return signature_; }
  Usage& usage() const { return usage_; }
  Traffic& traffic() const { return traffic_; }

  std::optional<DriftTotals> drift() const;
  // Why it, or one of its groupings, is not on the GPU; OK if it is, or if there is none.
  const absl::Status& gpu_failure() const;
  int64_t resident_bytes() const;
  // The bytes in the longest name of any column, derived value or class.
  int64_t longest_name() const { return longest_name_; }

  // Fails if it lacks a file that `earlier` has, unless its serving.json lists its files.
  absl::Status CheckHasFilesOf(const ServedModel& earlier) const;

 private:
  absl::Status Complete(const v1::ModelVersion& id, const Resources& resources);

  v1::Model description_;
  std::unique_ptr<Scorer> scorer_;
  std::optional<Transformer> alone_;  // In place of the scorer, for preprocessing alone.
  std::unique_ptr<DriftMonitor> drift_;
  Signature signature_;
  mutable Usage usage_;
  mutable Traffic traffic_;
  std::vector<std::string_view> optional_files_;  // Which of our own two files it has.
  bool lists_files_ = false;
  int64_t longest_name_ = 0;
  Reservation memory_;  // For all but the compiled model, which holds its own.
};

}  // namespace understory
