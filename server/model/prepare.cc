#include "server/model/prepare.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "kernels/self_check.h"
#include "models/base/status.h"
#include "server/model/backgrounds.h"

namespace understory {
namespace {

constexpr size_t kMostCached = 16;
// Making tables costs about as much as walking this many pairs of a row and a background row.
constexpr int64_t kWalksInTables = 1000;

bool NeedsOwnBackground(const Recipe& recipe) {
  return recipe.background_rows > 0 && recipe.resident == nullptr;
}

std::string KeyOf(const Recipe& recipe) {
  std::string key =
      absl::StrCat(absl::Hex(recipe.ledger.get()), " ", absl::Hex(recipe.resident.get()), " ",
                   static_cast<int>(recipe.unit));
  if (!recipe.pairs) return key;
  return absl::StrCat(key, recipe.pairs->taylor ? " t " : " s ",
                      absl::StrJoin(recipe.pairs->outputs, ","));
}

absl::StatusOr<Background> OwnBackground(const ServedModel& model, const Recipe& recipe,
                                         const v1::Background& sent, int64_t table_bytes) {
  const v1::Background& asked = recipe.options.background();
  ASSIGN_OR_RETURN(const BinnedRows rows,
                   asked.name().empty()
                       ? BinBackground(sent, model)
                       : Sample(model.backgrounds.at(asked.name()), asked.sample(), asked.seed()));
  return Background::Prepare(recipe.grouping->plan(), rows, table_bytes);
}

absl::Status AddGpu(const Engine& plain, Engines& engines) {
  ASSIGN_OR_RETURN(std::unique_ptr<Engine> gpu, plain.With(engines.explainer));
  // Other units run the same kernels, but have no scale to judge their differences by.
  if (engines.explainer.unit == Unit::kMargin) {
    RETURN_IF_ERROR(
        At(CheckAgreement(*engines.plan, *gpu, *engines.cpu, ProbeRows(*engines.plan, 2)),
           "the GPU failed its check against the CPU"));
  }
  engines.gpu = std::move(gpu);
  return absl::OkStatus();
}

}  // namespace

double RowNanoseconds(const ServedModel& model, const Recipe& recipe, const Engines* engines) {
  const Plan& plan = recipe.grouping->plan();
  const Background* background =
      (engines != nullptr ? engines->explainer.background : recipe.resident).get();
  Effort effort{background != nullptr ? background->rows() : recipe.background_rows};
  if (background != nullptr) {
    effort.walked_share = background->walked_trees / (plan.trees.size() + 1e-9);
  }
  if (recipe.unit != Unit::kMargin) effort.walked_share = 1;
  if (recipe.pairs) effort.pair_share = 1.0 * recipe.pairs->outputs.size() / plan.outputs();
  return model.cost->RowNanoseconds(Task::kExplain, effort);
}

std::shared_ptr<const Engines> FindPrepared(const ServedModel& model, const Recipe& recipe) {
  const std::shared_ptr<const Engines>& plain = recipe.grouping->plain;
  if (recipe.background_rows == 0 && !recipe.pairs && recipe.ledger == plain->explainer.ledger) {
    return plain;
  }
  if (NeedsOwnBackground(recipe)) return nullptr;
  const std::string key = KeyOf(recipe);
  const std::scoped_lock lock(model.cache_mutex);
  const auto found =
      std::ranges::find_if(model.cache, [&](const auto& entry) { return entry.first == key; });
  if (found == model.cache.end()) return nullptr;
  model.cache.splice(model.cache.begin(), model.cache, found);
  return found->second;
}

absl::StatusOr<std::shared_ptr<const Engines>> Prepare(const ServedModel& model,
                                                       const Recipe& recipe,
                                                       const v1::Background& sent,
                                                       int64_t rows_to_explain,
                                                       const Resources& resources) {
  if (std::shared_ptr<const Engines> found = FindPrepared(model, recipe)) return found;
  const Engines& plain = *recipe.grouping->plain;
  auto engines =
      std::make_shared<Engines>(Engines{.plan = plain.plan,
                                        .explainer = {recipe.ledger, recipe.resident, recipe.unit},
                                        .memory = Reservation(resources.memory)});
  int64_t bytes = 0;
  if (NeedsOwnBackground(recipe)) {
    const bool wants_tables =
        recipe.unit == Unit::kMargin && rows_to_explain >= kWalksInTables / recipe.background_rows;
    const bool has_room = wants_tables && engines->memory.Resize(resources.table_bytes).ok();
    ASSIGN_OR_RETURN(Background background,
                     At(OwnBackground(model, recipe, sent, has_room ? resources.table_bytes : 0),
                        "the background"));
    bytes += background.Bytes();
    engines->explainer.background = std::make_shared<Background>(std::move(background));
  }
  if (recipe.pairs) {
    engines->explainer.pairs = std::make_shared<PairPlan>(PairPlan::Compile(
        *plain.plan, *recipe.ledger, recipe.pairs->outputs, recipe.pairs->taylor));
    bytes += engines->explainer.pairs->Bytes();
  }
  // Other requests and loads hold memory only for a while, so this is worth another try.
  if (const absl::Status room = engines->memory.Resize(bytes); !room.ok()) {
    return absl::UnavailableError(absl::StrCat("preparing this explanation: ", room.message()));
  }
  ASSIGN_OR_RETURN(engines->cpu, plain.cpu->With(engines->explainer));

  const double work = rows_to_explain * RowNanoseconds(model, recipe, engines.get());
  if (plain.gpu != nullptr && resources.gpu &&
      (!NeedsOwnBackground(recipe) || work >= model.gpu_from[static_cast<int>(Task::kExplain)])) {
    engines->gpu_failure = AddGpu(*plain.gpu, *engines);
  }
  // Where the GPU is required, what failed on it is tried again by the next request.
  if (NeedsOwnBackground(recipe) || (resources.gpu_required && !engines->gpu_failure.ok())) {
    return engines;
  }
  const std::scoped_lock lock(model.cache_mutex);
  model.cache.emplace_front(KeyOf(recipe), engines);
  if (model.cache.size() > kMostCached) model.cache.pop_back();
  return engines;
}

}  // namespace understory
