#include "server/scoring/explainer_cache.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "models/base/status.h"
#include "models/batch/row_error.h"
#include "server/scheduler/overload.h"
#include "server/scoring/compiled_model.h"

namespace understory {
namespace {

constexpr size_t kMostCached = 16;
constexpr int64_t kMostUsesBetweenRetries = 1000;
// Making tables costs about as much as walking this many pairs of a row and a background row.
constexpr int64_t kWalksInTables = 10'000;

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
                                         const v1::Background& sent, int64_t table_bytes,
                                         Checkpoint checkpoint) {
  const v1::Background& asked = settings.options.background();
  const auto sample = [&](const BinnedRows& all) -> absl::StatusOr<BinnedRows> {
    const int64_t row_bytes = all.Bytes() / std::ssize(all.weights) + 1;
    if (!checkpoint(2 * row_bytes * settings.background_rows)) return absl::CancelledError();
    return Sample(all, asked.sample(), asked.seed());
  };
  ASSIGN_OR_RETURN(const BinnedRows rows, asked.name().empty()
                                              ? BinBackground(sent, model, checkpoint)
                                              : sample(model.backgrounds.at(asked.name())));
  return Background::Prepare(settings.grouping->plan(), rows, table_bytes,
                             [&](int64_t bytes) { return checkpoint(rows.Bytes() + bytes); });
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

double PreparingNanoseconds(const ExplainSettings& settings) {
  const double rows = NeedsOwnBackground(settings) ? settings.background_rows : 0;
  return (2 * rows + 0.2 * kWalksInTables) * (std::ssize(settings.grouping->plan().splits) + 100);
}

ExplainerCache::Entry ExplainerCache::Lookup(const ExplainSettings& settings) {
  if (NeedsOwnBackground(settings)) return {};
  std::string key = KeyOf(settings);
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find(recent_, key, &Entry::key);
  if (found == recent_.end()) return {std::move(key)};
  recent_.splice(recent_.begin(), recent_, found);
  found->last_use = absl::Now();
  return {std::move(key), found->engines, found->retry_after, ++found->uses};
}

std::shared_ptr<const Engines> ExplainerCache::Find(const ExplainSettings& settings) {
  const std::shared_ptr<const Engines>& plain = settings.grouping->engines;
  if (settings.background_rows == 0 && !settings.pairs &&
      settings.layout == plain->explainer.layout) {
    return plain;
  }
  const Entry entry = Lookup(settings);
  const bool retries =
      entry.uses > entry.retry_after && absl::IsResourceExhausted(entry.engines->gpu_failure);
  return retries ? nullptr : entry.engines;
}

absl::StatusOr<Engines> ExplainerCache::PrepareOnCpu(const ExplainSettings& settings,
                                                     const v1::Background& sent, int64_t rows,
                                                     GoOn go_on) const {
  Explainer explainer{settings.layout, settings.resident, settings.unit};
  const auto memory = std::make_shared<Reservation>(resources_.prepared);
  int64_t finished_bytes = 0;
  absl::Status stop;
  const auto checkpoint = [&](int64_t bytes) {
    stop.Update(go_on());
    stop.Update(At(Claim(*memory, finished_bytes + bytes), "preparing this explanation"));
    return stop.ok();
  };
  if (NeedsOwnBackground(settings)) {
    const bool wants_tables =
        settings.unit == Unit::kMargin && rows >= kWalksInTables / settings.background_rows;
    // No one background may take all of the room.
    const int64_t table_bytes = std::min(resources_.table_bytes, memory->limit() / 3);
    absl::StatusOr<Background> background =
        OwnBackground(model_, settings, sent, wants_tables ? table_bytes : 0, checkpoint);
    RETURN_IF_ERROR(stop);
    if (!background.ok()) return WithoutRow(At(background.status(), "the background"));
    finished_bytes += background->Bytes();
    explainer.background = std::make_shared<Background>(*std::move(background));
  }
  if (settings.pairs) {
    explainer.pairs = std::make_shared<PairPlan>(
        PairPlan::Compile(settings.grouping->plan(), *settings.layout, settings.pairs->outputs,
                          settings.pairs->taylor, checkpoint));
    finished_bytes += explainer.pairs->Bytes();
  }
  if (!checkpoint(0)) return stop;
  ASSIGN_OR_RETURN(Engines engines, settings.grouping->engines->With(std::move(explainer)));
  engines.memory = memory;
  return engines;
}

absl::StatusOr<std::shared_ptr<const Engines>> ExplainerCache::Prepare(
    const ExplainSettings& settings, const v1::Background& sent, int64_t rows, bool is_lent,
    GoOn go_on) {
  if (std::shared_ptr<const Engines> found = Find(settings)) return found;
  const absl::Cleanup release = resources_.devices.cpu().release_memory;
  const Entry last = Lookup(settings);
  ASSIGN_OR_RETURN(Engines made,
                   last.engines ? *last.engines : PrepareOnCpu(settings, sent, rows, go_on));
  auto engines = std::make_shared<Engines>(std::move(made));
  const Engines& plain = *settings.grouping->engines;
  const bool is_kept = !NeedsOwnBackground(settings);
  const double work = is_lent ? HUGE_VAL : rows * ExplainNanoseconds(settings, engines.get());
  if (is_kept || resources_.devices.PrefersGpu(plain, {Task::kExplain}, work)) {
    Reservation checking(plain.gpu != nullptr ? resources_.devices.options().working_memory
                                              : nullptr);
    RETURN_IF_ERROR(Claim(checking, engines->cpu->WorkingBytes({Task::kExplain})));
    RETURN_IF_ERROR(Retryable(engines->FollowToGpu(plain, model_.name, resources_.devices)));
  }
  if (!is_kept) return engines;
  const MutexLock lock(mutex_);
  recent_.remove_if([&](const Entry& entry) { return entry.key == last.key; });
  recent_.push_front({last.key, engines, std::min(last.uses, kMostUsesBetweenRetries)});
  if (recent_.size() > kMostCached) recent_.pop_back();
  return engines;
}

void ExplainerCache::Forget(absl::Duration unused) {
  const absl::Time latest = absl::Now() - unused;
  const MutexLock lock(mutex_);
  recent_.remove_if([&](const Entry& entry) { return entry.last_use <= latest; });
}

}  // namespace understory
