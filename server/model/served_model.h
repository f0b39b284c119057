// One version of a model, ready to answer: read, compiled, uploaded, warmed and checked.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/engine.h"
#include "kernels/plan/cost.h"
#include "kernels/plan/explainer.h"
#include "models/base/budget.h"
#include "models/bundle/bundle.h"
#include "server/model/signature.h"
#include "server/model/usage.h"
#include "server/model/watch.h"
#include "understory/v1/models.pb.h"

namespace understory {

// Where models go, and what they may take.
struct Resources {
  Device cpu;
  std::optional<Device> gpu;
  bool gpu_required = false;  // A model that fails on the GPU is refused, not served from the CPU.
  std::optional<int64_t> gpu_min_rows;  // In place of the crossover that is measured at load.
  std::shared_ptr<Budget> memory;       // For models in host memory; null for no limit.
  int64_t table_bytes = 256 << 20;      // For each background's tables.
  std::shared_ptr<Budget> gpu_memory;   // What the GPU allocates from, if any.
  int64_t watched_columns = 0;          // Of each model; see Watch.
};

// One way of answering, on each device.
struct Engines {
  std::shared_ptr<const Plan> plan;
  Explainer explainer;
  std::unique_ptr<Engine> cpu;
  std::unique_ptr<Engine> gpu;  // Null if there is no GPU or they failed on it,
  absl::Status gpu_failure;     // and then why: DATA_LOSS if its answers differed from the CPU's.
  Reservation memory;           // For what no other Engines has.
};

// One way of dividing a margin. See ExplainOptions.grouping.
struct Grouping {
  const Plan& plan() const { return *plain->plan; }
  const std::vector<Account>& accounts() const {
    return dense->options.by_player ? players : plan().program.accounts();
  }

  std::string name;
  std::shared_ptr<const Engines> plain;  // Its plan's, with the plan's own ledger.
  std::shared_ptr<const Ledger> dense;
  std::shared_ptr<const Ledger> sparse;
  std::vector<Account> players;  // If the ledgers are by player.
  std::map<std::string, std::shared_ptr<const Background>> backgrounds;
  // For working out the size of a reply.
  int64_t all_name_bytes = 0;
  int64_t longest_name = 0;
};

// Immutable once loaded, but for its cache and its counts. Holding a pointer to it pins the
// version.
struct ServedModel {
  // Errors in serving.json start with `place`, the bundle's path.
  static absl::StatusOr<std::shared_ptr<const ServedModel>> Load(Bundle bundle,
                                                                 const std::string& place,
                                                                 const v1::ModelVersion& id,
                                                                 const Resources& resources);

  const std::shared_ptr<const Engines>& plain() const { return groupings[0].plain; }
  const Plan& plan() const { return groupings[0].plan(); }
  const Schema& schema() const { return plan().program.schema(); }
  const v1::ModelVersion& id() const { return description.id(); }

  v1::Model description;
  ModelFacts facts;
  bool gives_probabilities = false;  // After the output stage.
  v1::Preprocessing preprocessing;
  std::optional<Program> label;  // Reads the label's column, if the state names one.
  OutputStage output;
  std::vector<Grouping> groupings;  // "columns" is the first.
  std::map<std::string, BinnedRows> backgrounds;
  std::optional<CostModel> cost;
  // By Task: the estimated work, in CostModel's nanoseconds, from which the GPU is the quicker.
  std::array<double, 3> gpu_from = {};
  int64_t longest_name = 0;  // Of any column, derived value or class.
  Signature signature;
  // Which of preprocessing.json and serving.json it has, and whether the second lists its files.
  std::vector<std::string_view> optional_files;
  bool lists_files = false;
  Reservation memory;

  std::unique_ptr<Watch> watch;  // Null if nothing is watched.
  mutable Usage usage;

  // The engines that requests have lately needed, the latest first. See prepare.h.
  mutable std::mutex cache_mutex;
  mutable std::list<std::pair<std::string, std::shared_ptr<const Engines>>> cache;
};

}  // namespace understory
