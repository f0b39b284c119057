#include "server/scoring/explainer_cache.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "models/base/status.h"
#include "models/batch/row_error.h"
#include "server/scoring/compiled_model.h"

namespace understory {
namespace {

constexpr size_t kMostCached = 16;
constexpr int64_t kMostUsesBetweenRetries = 1000;
// Making tables costs about as much as walking this many pairs of a row and a background row.
constexpr int64_t kWalksInTables = 1000;

bool NeedsOwnBackground(const ExplainSettings& settings) {
  return settings.background_rows > 0 && settings.resident == nullptr;
}

std::string KeyOf(const ExplainSettings& settings) {
  std::string key =
      absl::StrCat(absl::Hex(settings.layout.get()), " ", absl::Hex(settings.resident.get()), " ",
                   static_cast<int>(settings.unit));
  if (!settings.pairs) return key;
  return absl::StrCat(key, settings.pairs->taylor ? " t " : " s ",
                      absl::StrJoin(settings.pairs->outputs, ","));
}

absl::StatusOr<Background> OwnBackground(const CompiledModel& model,
                                         const ExplainSettings& settings,
                                         const v1::Background& sent, int64_t table_bytes) {
  const v1::Background& asked = settings.options.background();
  ASSIGN_OR_RETURN(const BinnedRows rows,
                   asked.name().empty()
                       ? BinBackground(sent, model)
                       : Sample(model.backgrounds.at(asked.name()), asked.sample(), asked.seed()));
  return Background::Prepare(settings.grouping->plan(), rows, table_bytes);
}

}  // namespace

double ExplainNanoseconds(const ExplainSettings& settings, const Engines* engines) {
  const Plan& plan = settings.grouping->plan();
  const Background* background =
      (engines != nullptr ? engines->explainer.background : settings.resident).get();
  ExplainCost extra{background != nullptr ? background->rows() : settings.background_rows};
  if (background != nullptr) {
    extra.walked_share = background->walked_trees / (plan.trees.size() + 1e-9);
  }
  if (settings.unit != Unit::kMargin) extra.walked_share = 1;
  if (settings.pairs) extra.pair_share = 1.0 * settings.pairs->outputs.size() / plan.outputs();
  return settings.grouping->engines->cost.RowNanoseconds(Task::kExplain, extra);
}

ExplainerCache::Entry ExplainerCache::Lookup(const ExplainSettings& settings) {
  if (NeedsOwnBackground(settings)) return {};
  std::string key = KeyOf(settings);
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find(recent_, key, &Entry::key);
  if (found == recent_.end()) return {std::move(key)};
  recent_.splice(recent_.begin(), recent_, found);
  return {std::move(key), found->engines, found->retry_after, ++found->uses};
}

std::shared_ptr<const Engines> ExplainerCache::Find(const ExplainSettings& settings) {
  const std::shared_ptr<const Engines>& plain = settings.grouping->engines;
  if (settings.background_rows == 0 && !settings.pairs &&
      settings.layout == plain->explainer.layout) {
    return plain;
  }
  const auto [key, engines, retry_after, uses] = Lookup(settings);
  const bool retries = uses > retry_after && absl::IsResourceExhausted(engines->gpu_failure);
  return retries ? nullptr : engines;
}

absl::StatusOr<Engines> ExplainerCache::PrepareOnCpu(const ExplainSettings& settings,
                                                     const v1::Background& sent,
                                                     int64_t rows) const {
  Explainer explainer{settings.layout, settings.resident, settings.unit};
  const auto memory = std::make_shared<Reservation>(resources_.memory);
  int64_t bytes = 0;
  if (NeedsOwnBackground(settings)) {
    const bool wants_tables =
        settings.unit == Unit::kMargin && rows >= kWalksInTables / settings.background_rows;
    const bool has_room = wants_tables && memory->Resize(resources_.table_bytes).ok();
    absl::StatusOr<Background> background =
        OwnBackground(model_, settings, sent, has_room ? resources_.table_bytes : 0);
    if (!background.ok()) return WithoutRow(At(background.status(), "the background"));
    bytes += background->Bytes();
    explainer.background = std::make_shared<Background>(*std::move(background));
  }
  if (settings.pairs) {
    explainer.pairs = std::make_shared<PairPlan>(
        PairPlan::Compile(settings.grouping->plan(), *settings.layout, settings.pairs->outputs,
                          settings.pairs->taylor));
    bytes += explainer.pairs->Bytes();
  }
  // Other requests and loads hold memory only for a while, so this is worth another try.
  RETURN_IF_ERROR(Retryable(At(memory->Resize(bytes), "preparing this explanation")));
  ASSIGN_OR_RETURN(Engines engines, settings.grouping->engines->With(std::move(explainer)));
  engines.memory = memory;
  return engines;
}

absl::StatusOr<std::shared_ptr<const Engines>> ExplainerCache::Prepare(
    const ExplainSettings& settings, const v1::Background& sent, int64_t rows) {
  if (std::shared_ptr<const Engines> found = Find(settings)) return found;
  const Entry last = Lookup(settings);
  ASSIGN_OR_RETURN(Engines made, last.engines ? *last.engines : PrepareOnCpu(settings, sent, rows));
  auto engines = std::make_shared<Engines>(std::move(made));
  const Engines& plain = *settings.grouping->engines;
  const bool is_kept = !NeedsOwnBackground(settings);
  const double work = rows * ExplainNanoseconds(settings, engines.get());
  if (is_kept || resources_.devices.PrefersGpu(plain, {Task::kExplain}, work)) {
    RETURN_IF_ERROR(Retryable(engines->FollowToGpu(plain, model_.name, resources_.devices)));
  }
  if (!is_kept) return engines;
  const MutexLock lock(mutex_);
  recent_.remove_if([&](const Entry& entry) { return entry.key == last.key; });
  recent_.push_front({last.key, engines, std::min(last.uses, kMostUsesBetweenRetries)});
  if (recent_.size() > kMostCached) recent_.pop_back();
  return engines;
}

}  // namespace understory
