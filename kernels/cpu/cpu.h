// The CPU back end. An engine runs on its caller's thread, with vector instructions.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/engine.h"

namespace understory::cpu {

Device OpenDevice();

// The Highway targets that were compiled in and that this CPU can run, best first.
std::vector<int64_t> InstructionSets();

}  // namespace understory::cpu
