// Compares two engines on synthetic rows, to catch a faulty device before a model is served.
#pragma once

#include "absl/status/status.h"
#include "kernels/engine.h"
#include "kernels/plan/plan.h"
#include "models/batch/rows.h"

namespace understory {

// Answers agree across devices and batch sizes within this fraction of Plan::scale.
inline constexpr double kTolerance = 1e-5;

// Rows that lie on and beside the plan's thresholds, with missing values and unseen categories.
// The same plan always gives the same rows.
Rows ProbeRows(const Plan& plan, int count);

// Runs the plan's fullest task on both engines. DATA_LOSS names the first answer that differs.
absl::Status CheckAgreement(const Plan& plan, const Engine& checked, const Engine& trusted,
                            const Rows& rows);

}  // namespace understory
