// One plan, with one way of explaining it, loaded on each device.
#pragma once

#include <array>
#include <cmath>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/engine.h"
#include "kernels/plan/cost.h"
#include "kernels/plan/explainer.h"
#include "models/base/budget.h"

namespace understory {

class Devices;

// It is filled in by one thread, and immutable once it is shared. Copies share the engines.
struct Engines {
  // On the CPU alone, explaining by the path-dependent method and by column.
  static absl::StatusOr<Engines> Load(const std::shared_ptr<const Plan>& plan,
                                      const Devices& devices);

  // Runs each device once. If there is a GPU, that loads the plan there and checks it against the
  // CPU, on invented rows and on `examples`. `model` names it in a report of failure.
  absl::Status Warm(const Rows& examples, std::string_view model, Devices& devices);

  // The same plan explained in another way, on the CPU alone.
  absl::StatusOr<Engines> With(Explainer other) const;
  // Adds the GPU to such engines, if `origin`, from which they were made, is there.
  absl::Status FollowToGpu(const Engines& origin, std::string_view model, Devices& devices);

  std::shared_ptr<const Plan> plan;
  CostModel cost;
  Explainer explainer;
  std::shared_ptr<const Engine> cpu;
  std::shared_ptr<const Engine> gpu;  // Null if there is no GPU, or if `gpu_failure` is an error.
  absl::Status gpu_failure;           // DATA_LOSS if the GPU's answers differed from the CPU's.
  // By Task: the estimated nanoseconds of CPU work from which the GPU is the quicker.
  std::array<double, 3> gpu_from = {HUGE_VAL, HUGE_VAL, HUGE_VAL};
  std::shared_ptr<const Reservation> memory;  // For the explainer, if a request had it prepared.
};

// How many invented rows to try a plan on: more than a warp and not a whole number of warps, unless
// their contributions would be too large.
int ProbeCount(const Plan& plan);

}  // namespace understory
