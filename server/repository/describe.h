// What GetModel says about a bundle.
#pragma once

#include "kernels/plan/plan.h"
#include "models/bundle/bundle.h"
#include "understory/v1/models.pb.h"

namespace understory {

// Everything but the model's name, version and device.
v1::Model Describe(const Bundle& bundle, const Plan& plan);

}  // namespace understory
