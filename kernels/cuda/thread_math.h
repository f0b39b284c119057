// Compiles shap_step.inc for plain floats, as a GPU thread that owns one row needs it.
#pragma once

#include <cmath>

#include "models/base/host_device.h"

namespace understory::cuda {

UNDERSTORY_HOST_DEVICE float MulAdd(float a, float b, float c) { return fmaf(a, b, c); }
UNDERSTORY_HOST_DEVICE float Min(float a, float b) { return fminf(a, b); }
UNDERSTORY_HOST_DEVICE float Max(float a, float b) { return fmaxf(a, b); }

#define SHAP_STEP UNDERSTORY_HOST_DEVICE
#include "kernels/plan/shap_step.inc"
#undef SHAP_STEP

}  // namespace understory::cuda
