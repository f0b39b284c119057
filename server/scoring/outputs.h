// Takes what the engines gave, which is sums of trees, to a model's final answers.
#pragma once

#include "server/scoring/scored_rows.h"

namespace understory {

// Combines members, adds offsets and applies the output stage. That settles the margins,
// predictions, classes and scores, and for an explanation its baselines and its unit. Factors are
// left as their logarithms, by which reasons are ranked.
void FinishOutputs(const CompiledModel& model, ScoredRows& scored);

// Whether the engines' answers to the query are final, but for the baselines that all rows share.
bool LeavesAnswersAlone(const CompiledModel& model, const Query& query);

// Turns such logarithms into factors.
void Exponentiate(ScoredRows& scored);

}  // namespace understory
