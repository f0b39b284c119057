// A bundle's trees, compiled, loaded on the devices and checked. A Scorer answers from it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "models/batch/records.h"
#include "models/bundle/bundle.h"
#include "server/devices/devices.h"

namespace understory {

// Where models are loaded, and what they may take.
struct Resources {
  Devices& devices;
  std::shared_ptr<Budget> memory;  // For models in host memory; null for no limit.
  int64_t table_bytes = 0;         // For the lookup tables of each background.
  // For the backgrounds, pairs and preprocessing that calls ask for; null for no limit.
  std::shared_ptr<Budget> prepared;
};

// One way of dividing a margin among contributors. See ExplainOptions.grouping.
struct Grouping {
  const Plan& plan() const { return *engines->plan; }
  const std::vector<Contributor>& contributors() const {
    return dense->options.by_player ? players : plan().program.contributors();
  }

  std::string name;
  std::shared_ptr<const Engines> engines;  // They explain in the plan's own layout.
  std::shared_ptr<const ContributionLayout> dense;
  std::shared_ptr<const ContributionLayout> sparse;
  std::vector<Contributor> players;  // The contributors, if the layouts are by player.
  std::map<std::string, std::shared_ptr<const Background>> backgrounds;
  // The contributors that stand for one feature and are no column, each with that feature.
  std::map<uint32_t, uint32_t> valued;
  // Of the contributors' names, for working out the size of a reply.
  int64_t all_name_bytes = 0;
  int64_t longest_name = 0;
};

// Immutable once compiled.
struct CompiledModel {
  // `name` is the model's. Errors start with `place`, the bundle's path. The bundle is left with
  // the program of its last grouping, which spares a copy of the forest for each.
  static absl::StatusOr<CompiledModel> Compile(Bundle& bundle, std::string name,
                                               const std::string& place,
                                               const Resources& resources);

  const std::shared_ptr<const Engines>& engines() const { return groupings[0].engines; }
  const Plan& plan() const { return groupings[0].plan(); }
  const Schema& schema() const { return plan().program.schema(); }

  // Fewer than the plan's, where an ensemble combines those.
  int64_t outputs() const { return output.outputs(); }

  // One row's margins, before any offset.
  Attributed MarginsFor(const TreeSums& sums) const {
    return ensemble != nullptr ? ensemble->Margins(sums) : sums.Take(0, outputs());
  }
  // One row's final predictions, from its sums of trees.
  Attributed::Values PredictionsFor(std::span<const double> sums, double offset = 0) const;

  std::string name;
  ModelFacts facts;
  std::shared_ptr<const Ensemble> ensemble;  // Null if the trees' sums are the margins.
  OutputStage output;
  bool has_members = false;          // It was made from several model files.
  bool gives_probabilities = false;  // After the output stage.
  v1::ReasonPolicy reason_policy;
  google::protobuf::Map<std::string, v1::Distribution> distributions;  // See Serving.
  std::string default_background;
  std::vector<Grouping> groupings;  // "columns" is the first.
  std::map<std::string, BinnedRows> backgrounds;
  absl::Status gpu_failure;  // Why the first of the groupings that is not on the GPU is not.
  Reservation memory;
};

// Finds Grouping::valued. `ungrouped` is the program as it was before any owner's grouping.
std::map<uint32_t, uint32_t> FindValued(const Grouping& grouping, const Program& ungrouped);

// Fails unless each probe gets its recorded prediction.
absl::Status CheckProbes(const v1::Serving& serving, const CompiledModel& model);

// Returns the records as rows, if all can be scored.
absl::StatusOr<Rows> CheckRecords(const Records& records, const CompiledModel& model);

// Bins the message's rows, or the sample that it asks for. The result suits every grouping.
// CANCELLED if the checkpoint stops it.
absl::StatusOr<BinnedRows> BinBackground(const v1::Background& message, const CompiledModel& model,
                                         Checkpoint checkpoint);

// Draws `count` of the rows by the seed, and keeps their order. A count of 0 takes them all.
absl::StatusOr<BinnedRows> Sample(const BinnedRows& rows, uint32_t count, uint64_t seed);

}  // namespace understory
