// Times one model's engine on one thread, from a wire batch to finished answers.
//
//   time_engine cpu|cuda MODEL ROWS [explain:COUNT | predict:COUNT]...
//
// ROWS is a row-major float32 matrix. Prints a JSON line for the load, and one for each timing.

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "kernels/self_check.h"
#include "models/base/status.h"
#include "models/batch/bind.h"
#include "models/batch/builder.h"
#include "models/bundle/bundle.h"

namespace understory {
namespace {

using Clock = std::chrono::steady_clock;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Unlike getrusage, this leaves out what the parent process held.
int64_t PeakBytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

// Small batches take different rows in turn, so that the branch predictor cannot learn one.
std::vector<v1::Batch> MakeBatches(std::string_view matrix, int64_t columns, int64_t count) {
  const int64_t cells = matrix.size() / sizeof(float) / columns * columns;
  std::vector<v1::Batch> batches(std::max<int64_t>(1, cells / columns / count));
  std::vector<float> values(count * columns);
  int64_t next = 0;
  for (v1::Batch& batch : batches) {
    for (float& value : values) value = LoadAt<float>(matrix.data(), next++ % cells);
    AddBlock(batch, columns, values);
  }
  return batches;
}

// The median call, over a second or three calls, whichever is longer.
absl::StatusOr<double> Time(const Plan& plan, const Engine& engine, Task task,
                            const std::vector<v1::Batch>& batches) {
  std::vector<double> seconds;
  for (const auto begin = Clock::now(); seconds.size() < 3 || SecondsSince(begin) < 1;) {
    const auto start = Clock::now();
    ASSIGN_OR_RETURN(const Rows rows,
                     Bind(plan.program.schema(), batches[seconds.size() % batches.size()]));
    RETURN_IF_ERROR(engine.Run({task}, rows).status());
    seconds.push_back(SecondsSince(start));
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

absl::Status Run(const std::vector<std::string>& arguments) {
  if (arguments.size() < 3) {
    return Invalid("usage: time_engine cpu|cuda MODEL ROWS [TASK:COUNT]...");
  }
  ASSIGN_OR_RETURN(const Device device,
                   arguments[0] == "cuda" ? cuda::OpenDevice() : cpu::OpenDevice());
  const auto start = Clock::now();
  ASSIGN_OR_RETURN(const Bundle bundle, ReadBundle(arguments[1]));
  ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, Plan::Compile(bundle.model));
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, device.load(plan));
  const double load_seconds = SecondsSince(start);
  const int64_t splits = bundle.model.forest.splits();
  std::cout
      << absl::StrFormat(
             R"({"device": "%s", "splits": %d, "plan_bytes": %d, "peak_bytes": %d, "seconds": %g})",
             device.name, splits, plan->Bytes(), PeakBytes(), load_seconds)
      << '\n';
  if (arguments[0] == "cuda") {
    ASSIGN_OR_RETURN(const std::unique_ptr<Engine> trusted, cpu::OpenDevice().load(plan));
    RETURN_IF_ERROR(CheckAgreement(*plan, *engine, *trusted, ProbeRows(*plan, 1000)));
  }

  std::ifstream file(arguments[2], std::ios::binary);
  const std::string matrix(std::istreambuf_iterator<char>(file), {});
  for (const std::string& timing : std::span(arguments).subspan(3)) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(timing, ':');
    int64_t count = 0;
    if (!absl::SimpleAtoi(parts.second, &count) || count < 1 ||
        std::ssize(matrix) < 4 * plan->shape().columns) {
      return Invalid("cannot time ", timing, " on ", arguments[2]);
    }
    ASSIGN_OR_RETURN(
        const double seconds,
        Time(*plan, *engine, parts.first == "explain" ? Task::kExplain : Task::kPredict,
             MakeBatches(matrix, plan->shape().columns, count)));
    std::cout << absl::StrFormat(
                     R"({"task": "%s", "rows": %d, "seconds": %g, "split_rows_per_second": %.3g})",
                     parts.first, count, seconds, splits * count / seconds)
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
