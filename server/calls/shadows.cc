#include "server/calls/shadows.h"

#include <algorithm>

#include "models/base/status.h"
#include "server/calls/call.h"
#include "server/scoring/comparison.h"

namespace understory {
namespace {

constexpr int64_t kMostShadowRows = 64;
// These come out of the server's own share of memory.
constexpr int64_t kMostWaitingBytes = 8 << 20;
constexpr int64_t kLeastSampleBytes = 16 << 10;

absl::Status CountDifferences(const Scorer& serving, const ServedModel& shadow,
                              const RowSample& sample, const Shadows::Sent& sent) {
  const Scorer& scorer = shadow.scorer();
  if (scorer.outputs() != serving.outputs()) return Invalid("it has other outputs");
  Query query;
  ASSIGN_OR_RETURN(const ScoredRows scored, sample.Score(scorer, query));
  for (int64_t row = 0; row < scored.count(); ++row) {
    if (scored.Rejected(row)) {
      shadow.traffic().AddShadowFailure();
      continue;
    }
    const bool changed =
        !sent.classes.empty() && !scored.classes.empty() &&
        scorer.classes()[scored.classes[row]] != serving.classes()[sent.classes[row]];
    const auto before =
        std::span(sent.predictions).subspan(row * scorer.outputs(), scorer.outputs());
    shadow.traffic().AddShadowRow(changed, LargestDifference(before, scored.Predictions(row)));
  }
  return absl::OkStatus();
}

}  // namespace

Shadows::Sent Shadows::Sent::Of(const ScoredRows& scored) {
  Sent sent;
  for (const uint32_t row : SpreadOver(scored.count(), kMostShadowRows)) {
    if (scored.Rejected(row)) continue;
    sent.rows.push_back(scored.first + row);
    std::ranges::copy(scored.Predictions(row), std::back_inserter(sent.predictions));
    if (!scored.classes.empty()) sent.classes.push_back(scored.classes[row]);
  }
  return sent;
}

// Long before any caller would be refused.
bool Shadows::IsBusy() const {
  const int64_t limit = admission_.limit().nanoseconds;
  return admission_.held(Admission::Kind::kQuick).nanoseconds > limit / 4 ||
         admission_.held(Admission::Kind::kBulk).nanoseconds > limit * Admission::kBulkFactor / 4;
}

void Shadows::Offer(const HeldQuery& query, Sent sent) {
  const int64_t rows = std::ssize(sent.rows);
  if (rows == 0) return;
  const auto drop = [&] { query.shadow->traffic().AddShadowDrops(rows); };
  if (IsBusy() || waiting_bytes_ > kMostWaitingBytes) return drop();
  absl::StatusOr<RowSample> sample =
      UnlessOutOfMemory([&] { return RowSample::Of(query, sent.rows); });
  if (!sample.ok()) return drop();
  const int64_t bytes = kLeastSampleBytes + sample->batch.SpaceUsedLong() +
                        sample->records.SpaceUsedExcludingSelfLong();
  if (waiting_bytes_.fetch_add(bytes) + bytes > kMostWaitingBytes) {
    waiting_bytes_ -= bytes;
    return drop();
  }
  thread_.Post([this, bytes, rows, serving = query.model, shadow = query.shadow,
                sample = *std::move(sample), sent = std::move(sent)] {
    if (IsBusy()) {
      shadow->traffic().AddShadowDrops(rows);
    } else if (!UnlessOutOfMemory([&] {
                  return CountDifferences(serving->scorer(), *shadow, sample, sent);
                }).ok()) {
      shadow->traffic().AddShadowFailure(rows);
    }
    waiting_bytes_ -= bytes;
  });
}

}  // namespace understory
