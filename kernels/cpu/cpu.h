// The CPU back end. An engine runs on its caller's thread, with the best vector instructions that
// the CPU has. tile.h lists the kernels and describes their working memory.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/engine.h"
#include "kernels/fit/counter.h"
#include "kernels/plan/background.h"

namespace understory::cpu {

Device OpenDevice();

// Returns the bins and margins of the part's rows, and leaves the weights to the caller. In the
// part's results it fills only the faults, flags and counts.
BinnedRows BinRows(const Plan& plan, const Part& part);

// The Highway targets that were compiled in and that this CPU can run, best first.
std::vector<int64_t> InstructionSets();

// The CPU's implementation of Counter, for fitting preprocessing.
std::unique_ptr<Counter> MakeCounter();

}  // namespace understory::cpu
