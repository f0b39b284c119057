// Times one model's engine on one thread, from a wire batch to finished scored.
//
//   time_engine cpu|cuda[:WARPS:PASS_ROWS:DIRECT_BYTES] MODEL ROWS [TASK:COUNT |
//   against:COUNT:BACKGROUND]...
//
// ROWS and BACKGROUND are row-major float32 matrices, with codes for categories, and TASK is
// predict, explain or pairs. Prints a JSON line for the load, and one for each timing.

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/cuda.h"
#include "kernels/plan/explainer.h"
#include "kernels/self_check.h"
#include "models/base/files.h"
#include "models/base/status.h"
#include "models/batch/bind.h"
#include "models/batch/builder.h"
#include "models/bundle/bundle.h"
#include "tests/bench/measure.h"

namespace understory {
namespace {

// Small batches take different rows in turn, so that the branch predictor cannot learn one.
std::vector<v1::Batch> MakeBatches(std::string_view matrix, int64_t columns, int64_t count) {
  const int64_t cells = matrix.size() / sizeof(float) / columns * columns;
  std::vector<v1::Batch> batches(std::max<int64_t>(1, cells / columns / count));
  std::vector<float> values(count * columns);
  int64_t next = 0;
  for (v1::Batch& batch : batches) {
    for (float& value : values) value = LoadAt<float>(matrix.data(), next++ % cells);
    AddBlock(batch, columns, values).mutable_dense()->set_codes(true);
  }
  return batches;
}

// As the server does, in a new buffer for each reply.
void FillMatrices(const PairPlan& pairs, const Shape& shape, const Results& results) {
  for (int64_t at = 0; at < std::ssize(results.faults) * shape.outputs; ++at) {
    WireArray<float> matrix(shape.contributors * shape.contributors);
    pairs.FillMatrix(
        at % shape.outputs,
        results.pairs.span().subspan(at / shape.outputs * shape.pairs, shape.pairs),
        results.contributions.span().subspan(at * shape.contributors, shape.contributors),
        matrix.data());
  }
}

absl::StatusOr<Explainer> ExplainerFor(const Plan& plan, const std::vector<std::string>& timing) {
  Explainer explainer{plan.layout};
  if (timing[0] == "pairs") {
    std::vector<uint32_t> outputs(plan.outputs());
    std::iota(outputs.begin(), outputs.end(), 0);
    explainer.pairs =
        std::make_shared<PairPlan>(PairPlan::Compile(plan, *plan.layout, outputs, false));
  }
  if (timing.size() < 3) return explainer;
  ASSIGN_OR_RETURN(const std::string matrix, ReadFile(timing[2]));
  v1::Batch batch;
  AddBlock(batch, plan.layout->width, View<float>(matrix));
  ASSIGN_OR_RETURN(const Rows rows, Bind(plan.program.schema(), batch));
  Results results(explainer.ShapeFor(plan), Task::kPredict, rows.count);
  BinnedRows binned = cpu::BinRows(plan, {&rows, 0, rows.count, &results});
  binned.weights.assign(rows.count, 1);
  explainer.background = std::make_shared<Background>(Background::Prepare(plan, binned, 256 << 20));
  return explainer;
}

// The median call, over a second or three calls, whichever is longer.
absl::StatusOr<double> Time(const Plan& plan, const Explainer& explainer, const Engine& engine,
                            Task task, const std::vector<v1::Batch>& batches) {
  std::vector<double> seconds;
  for (const auto begin = Clock::now(); seconds.size() < 3 || SecondsSince(begin) < 1;) {
    const auto start = Clock::now();
    ASSIGN_OR_RETURN(const Rows rows,
                     Bind(plan.program.schema(), batches[seconds.size() % batches.size()]));
    ASSIGN_OR_RETURN(const Results results, engine.Run({task}, rows));
    if (explainer.pairs != nullptr) FillMatrices(*explainer.pairs, engine.shape(), results);
    seconds.push_back(SecondsSince(start));
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

absl::StatusOr<Device> Open(const std::string& name) {
  if (name == "cpu") return cpu::OpenDevice();
  if (name == "cuda") return cuda::OpenDevice();
  const std::vector<std::string> parts = absl::StrSplit(name, ':');
  cuda::Options options;
  if (parts.size() != 4 || !absl::SimpleAtoi(parts[3], &options.direct_bytes) ||
      parts[0] != "cuda" || !absl::SimpleAtoi(parts[1], &options.explain_warps) ||
      !absl::SimpleAtoi(parts[2], &options.most_rows) || options.explain_warps < 1 ||
      options.most_rows < 1) {
    return Invalid("there is no device ", name);
  }
  return cuda::OpenDevice(options);
}

absl::Status Run(const std::vector<std::string>& arguments) {
  if (arguments.size() < 3) {
    return Invalid("usage: time_engine cpu|cuda MODEL ROWS [TASK:COUNT]...");
  }
  ASSIGN_OR_RETURN(const Device device, Open(arguments[0]));
  const auto start = Clock::now();
  ASSIGN_OR_RETURN(const Bundle bundle, ReadBundle(arguments[1]));
  ASSIGN_OR_RETURN(const std::shared_ptr<const Plan> plan, Plan::Compile(bundle.model));
  ASSIGN_OR_RETURN(const std::unique_ptr<Engine> engine, device.load(plan));
  const double load_seconds = SecondsSince(start);
  const int64_t splits = bundle.model.forest.splits();
  std::cout
      << absl::StrFormat(
             R"({"device": "%s", "columns": %d, "splits": %d, "plan_bytes": %d, "peak_bytes": %d, "seconds": %g})",
             device.name, plan->layout->width, splits, plan->Bytes(), PeakBytes(), load_seconds)
      << '\n';
  if (arguments[0] != "cpu") {
    ASSIGN_OR_RETURN(const std::unique_ptr<Engine> trusted, cpu::OpenDevice().load(plan));
    RETURN_IF_ERROR(CheckAgreement(*plan, *engine, *trusted, ProbeRows(*plan, 1000)));
  }

  ASSIGN_OR_RETURN(const std::string matrix, ReadFile(arguments[2]));
  for (const std::string& timing : std::span(arguments).subspan(3)) {
    const std::vector<std::string> parts = absl::StrSplit(timing, absl::MaxSplits(':', 2));
    int64_t count = 0;
    if (parts.size() < 2 || !absl::SimpleAtoi(parts[1], &count) || count < 1 ||
        std::ssize(matrix) < 4 * plan->layout->width) {
      return Invalid("cannot time ", timing, " on ", arguments[2]);
    }
    const auto before = Clock::now();
    ASSIGN_OR_RETURN(const Explainer explainer, ExplainerFor(*plan, parts));
    ASSIGN_OR_RETURN(const std::unique_ptr<Engine> prepared, engine->With(explainer));
    const double preparing = SecondsSince(before);
    ASSIGN_OR_RETURN(
        const double seconds,
        Time(*plan, explainer, *prepared, parts[0] == "predict" ? Task::kPredict : Task::kExplain,
             MakeBatches(matrix, plan->layout->width, count)));
    std::cout << absl::StrFormat(
                     R"({"task": "%s", "rows": %d, "seconds": %g, "split_rows_per_second": %.3g, )"
                     R"("preparing": %g, "walked_trees": %d})",
                     parts[0], count, seconds, splits * count / seconds, preparing,
                     explainer.background == nullptr ? 0 : explainer.background->walked_trees)
              << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace understory

int main(int argc, char** argv) {
  std::cout << std::unitbuf;  // A run that is cut short keeps its figures.
  const absl::Status status = understory::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
