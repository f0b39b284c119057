#include "server/calls/held_query.h"

#include <algorithm>

#include "models/base/status.h"
#include "models/batch/bind.h"
#include "models/batch/select.h"

namespace understory {

std::vector<uint32_t> SpreadOver(int64_t rows, int64_t most) {
  std::vector<uint32_t> spread(std::min(rows, most));
  for (size_t i = 0; i < spread.size(); ++i) spread[i] = i * rows / spread.size();
  return spread;
}

absl::StatusOr<RowSample> RowSample::Of(const HeldQuery& query, std::span<const uint32_t> rows) {
  RowSample sample;
  if (query.records != nullptr) {
    for (const uint32_t row : rows) *sample.records.Add() = query.records->Get(row);
    return sample;
  }
  ASSIGN_OR_RETURN(const BatchView view, BatchView::Create(*query.batch));
  sample.batch = view.Select(rows);
  return sample;
}

absl::StatusOr<ScoredRows> RowSample::Score(const Scorer& scorer, Query& query) const {
  const BindOptions options{.outputs = scorer.outputs(), .keep_going = true};
  query = {.keep_going = true, .observed = false};
  ASSIGN_OR_RETURN(query.rows, records.empty() ? Bind(scorer.schema(), batch, options)
                                               : Bind(scorer.schema(), records, options));
  return scorer.Score(query);
}

}  // namespace understory
