// Holds one engine against another on invented rows, before a model is served.
#pragma once

#include "absl/status/status.h"
#include "kernels/engine.h"
#include "kernels/plan/plan.h"
#include "models/batch/rows.h"

namespace understory {

// Devices and batch shapes agree within this share of the model's scale.
inline constexpr double kTolerance = 1e-5;

// Rows that lie on and beside the plan's thresholds, with missing values and unseen categories.
// The same plan always gives the same rows.
Rows ProbeRows(const Plan& plan, int count);

// Runs all that the plan allows on both engines. DATA_LOSS names the first answer that differs.
absl::Status CheckAgreement(const Plan& plan, const Engine& checked, const Engine& trusted,
                            const Rows& rows);

}  // namespace understory
