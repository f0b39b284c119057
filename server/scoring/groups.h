// Ranks and totals over a batch's groups of rows, which are its sequences and sub-sequences.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "server/scoring/scored_rows.h"

namespace understory {

// Fails if the rows lack the groups that the query asks about.
absl::Status CheckGroupOptions(const Query& query);

// The starts of the groups that must each be scored in one piece; none if any cut will do.
std::span<const uint32_t> WholeGroups(const Query& query);

// How many rows the piece that starts at row `first` takes: `most`, unless that would cut a group.
int64_t RowsInPiece(const Query& query, int64_t first, int64_t most);

GroupResults GroupResultsFor(const ScoredRows& scored);

}  // namespace understory
