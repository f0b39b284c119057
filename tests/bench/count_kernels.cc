// Counts what the GPU's kernels do for one explanation, by running their PTX in the emulator.
//
//   count_kernels MODEL ROWS COUNT
//
// ROWS is a row-major float32 matrix, of which the first COUNT rows are explained. Prints a JSON
// line for the call, and one for each kernel that it launched.

#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "kernels/cuda/cuda.h"
#include "kernels/emulator/emulator.h"
#include "kernels/plan/plan.h"
#include "models/base/files.h"
#include "models/base/status.h"
#include "models/batch/bind.h"
#include "models/batch/builder.h"
#include "models/bundle/bundle.h"

namespace understory {
namespace {

absl::Status Run(const std::vector<std::string>& arguments) {
  size_t count = 0;
  if (arguments.size() != 3 || !absl::SimpleAtoi(arguments[2], &count)) {
    return Invalid("usage: count_kernels MODEL ROWS COUNT");
  }
  ASSIGN_OR_RETURN(const Bundle bundle, ReadBundle(arguments[0]));
  ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, Plan::Compile(bundle.model));
  // Rows that fill their pass get no helpers, and so stand for a large batch.
  const cuda::Options options{.streams = 1, .most_rows = std::max<int64_t>(count, 64)};
  ASSIGN_OR_RETURN(const Device device, cuda::OpenDevice(options));
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, device.load(plan));
  ASSIGN_OR_RETURN(const std::string matrix, ReadFile(arguments[1]));
  std::vector<float> cells(count * plan->layout->width);
  for (size_t i = 0; i < cells.size(); ++i) {
    cells[i] = LoadAt<float>(matrix.data(), i % (matrix.size() / sizeof(float)));
  }
  v1::Batch batch;
  AddBlock(batch, plan->layout->width, cells);
  ASSIGN_OR_RETURN(const Rows rows, Bind(plan->program.schema(), batch));
  emulator::ResetCounts();
  RETURN_IF_ERROR(engine->Run({Task::kExplain}, rows).status());
  const emulator::Counts counts = emulator::Counted();
  std::cout << absl::StrFormat(R"({"splits": %d, "copies": %d, "events": %d})", plan->splits.size(),
                               counts.copies, counts.events)
            << '\n';
  for (const auto& [name, kernel] : counts.kernels) {
    if (kernel.launches == 0) continue;
    std::cout << absl::StrFormat(
                     R"({"name": "%s", "launches": %d, "instructions": %d, )"
                     R"("longest_warp": %d, "loads": %d, "stores": %d, "sectors_stored": %d, )"
                     R"("block": %d, "shared_bytes": %d})",
                     name, kernel.launches, kernel.instructions, kernel.longest_warp, kernel.loads,
                     kernel.stores, kernel.sectors_stored, kernel.block, kernel.shared_bytes)
              << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace understory

int main(int argc, char** argv) {
  const absl::Status status = understory::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
