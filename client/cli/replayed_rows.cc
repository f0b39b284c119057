#include "client/cli/replayed_rows.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "models/base/text.h"
#include "models/batch/bytes.h"

namespace understory::cli {
namespace {

// Two answers that are each within 1e-5 of the model's scale.
constexpr double kReplayTolerance = 2e-5;

}  // namespace

absl::Status AddReplayed(const v1::Model& model, const v1::Range& range,
                         const v1::ResultBatch& batch,
                         const google::protobuf::RepeatedPtrField<v1::RowProblem>& problems,
                         std::span<LoggedRow> rows) {
  const int64_t first = range.first(), count = range.count();
  if (first + count > std::ssize(rows)) return absl::DataLossError("the reply has too many rows");
  for (const v1::RowProblem& problem : problems) {
    if (!problem.error().empty()) rows[problem.row()].set_error(problem.error());
  }
  for (int64_t i = 0; i < count; ++i) {
    LoggedRow& row = rows[first + i];
    const auto own = [&](auto values) {
      return values.subspan(i * (values.size() / count), values.size() / count);
    };
    const auto add = [](auto values, auto& field) { field.Add(values.begin(), values.end()); };
    add(own(View<double>(batch.margins())), *row.mutable_margin());
    add(own(View<double>(batch.predictions())), *row.mutable_prediction());
    add(own(View<float>(batch.contributions())), *row.mutable_contributions());
    const auto baselines = View<double>(batch.baselines());
    add(baselines.size() == View<double>(batch.margins()).size() ? own(baselines) : baselines,
        *row.mutable_baseline());
    for (const double score : own(View<double>(batch.scores()))) row.set_score(score);
    for (const uint32_t decided : own(View<uint32_t>(batch.classes()))) {
      if (std::cmp_less(decided, model.classes_size())) {
        row.set_predicted_class(model.classes(decided));
      }
    }
    if (i >= batch.reasons_size()) continue;
    row.set_outcome(batch.reasons(i).outcome());
    for (const v1::Reason& reason : batch.reasons(i).reasons()) {
      LoggedRow::Reason& kept = *row.add_reasons();
      kept.set_name(reason.name());
      kept.set_contribution(reason.contribution());
      kept.set_code(reason.code());
      kept.set_text(reason.text());
    }
  }
  return absl::OkStatus();
}

std::string DifferenceIn(const LoggedRow& then, const LoggedRow& now) {
  // A rejected row got no answer, and its cell may have been of a type that the log does not keep.
  if (!then.error().empty()) return "";
  if (!now.error().empty()) return "it is now rejected: " + now.error();
  const auto changed = [](const char* what, const auto& before, const auto& after) {
    return absl::StrCat("its ", what, " was ", before, ", and is now ", after);
  };
  if (then.predicted_class() != now.predicted_class()) {
    return changed("decision", Quote(then.predicted_class()), Quote(now.predicted_class()));
  }
  double scale = 1;
  for (const auto* values : {&now.margin(), &now.baseline(), &now.contributions()}) {
    for (const double value : *values) scale += std::isfinite(value) ? std::abs(value) : 0;
  }
  // The log has the largest number for an infinity, and zero for NaN.
  const auto is_close = [&](double before, double after) {
    if (std::isnan(after)) return before == 0;
    if (std::isinf(after)) return before * std::copysign(1, after) > 3e38;
    return std::abs(before - after) <= kReplayTolerance * (scale + std::abs(after));
  };
  for (const auto& [what, before, after] :
       {std::tuple("prediction", &then.prediction(), &now.prediction()),
        {"margin", &then.margin(), &now.margin()},
        {"baseline", &then.baseline(), &now.baseline()},
        {"contribution", &then.contributions(), &now.contributions()}}) {
    if (before->size() != after->size()) {
      return changed("count of values", before->size(), after->size());
    }
    const auto [one, other] = std::ranges::mismatch(*before, *after, is_close);
    if (one != before->end()) return changed(what, *one, *other);
  }
  if (!is_close(then.score(), now.score())) return changed("score", then.score(), now.score());
  if (then.outcome() != now.outcome() || then.reasons_size() != now.reasons_size()) {
    return "its reasons are others";
  }
  // Reasons of one size may come in either order.
  for (int rank = 0; rank < then.reasons_size(); ++rank) {
    const LoggedRow::Reason& was = then.reasons(rank);
    const auto same = std::ranges::find(now.reasons(), was.name(), &LoggedRow::Reason::name);
    if (same == now.reasons().end() || !is_close(was.contribution(), same->contribution()) ||
        !is_close(was.contribution(), now.reasons(rank).contribution()) ||
        was.code() != same->code() || was.text() != same->text()) {
      return absl::StrCat("its reason ", Quote(was.name()), " is not as it was");
    }
  }
  return "";
}

}  // namespace understory::cli
