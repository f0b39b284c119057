#include "server/repository/served_model.h"

#include <algorithm>

#include "kernels/self_check.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/bind.h"
#include "models/bundle/bundle.h"
#include "server/repository/describe.h"
#include "server/repository/faults.h"

namespace understory {
namespace {

// Splits times tiles in a CPU slice. Predicting a split costs about an eighth of explaining it.
constexpr int64_t kSliceSplits = 8192;
constexpr int64_t kMostSliceTiles = 16;

// More than a warp and not a whole number of them, unless that many rows would be too large.
int ProbeCount(const Plan& plan) {
  return std::clamp<int64_t>((int64_t{1} << 24) / (plan.outputs() * plan.shape().columns), 1, 70);
}

absl::Status LoadOnGpu(const Device& device, const Rows& examples, ServedModel& model) {
  ASSIGN_OR_RETURN(std::unique_ptr<Engine> engine, device.load(model.plan));
  const Rows probes = ProbeRows(*model.plan, ProbeCount(*model.plan));
  for (const Rows* rows : {&probes, &examples}) {
    RETURN_IF_ERROR(At(CheckAgreement(*model.plan, *engine, *model.cpu, *rows),
                       "the GPU failed its check against the CPU"));
  }
  model.gpu = std::move(engine);
  return absl::OkStatus();
}

absl::StatusOr<Rows> CheckExamples(const v1::Serving& serving, const ServedModel& model) {
  if (serving.examples().empty()) return Rows();
  ASSIGN_OR_RETURN(Rows examples, Bind(model.schema(), serving.examples()));
  ASSIGN_OR_RETURN(Results results, model.cpu->Run({Task::kPredict}, examples));
  RETURN_IF_ERROR(CheckFaults(model.schema(), {&examples, 0, examples.count, &results}, 0));
  return examples;
}

absl::Status Fill(const std::filesystem::path& path, const Devices& devices, ServedModel& model) {
  ASSIGN_OR_RETURN(const Bundle bundle, ReadBundle(path));
  const std::string place = Printable(path.string());
  ASSIGN_OR_RETURN(model.plan, At(Plan::Compile(bundle.model), place));
  ASSIGN_OR_RETURN(model.cpu, devices.cpu.load(model.plan));
  ASSIGN_OR_RETURN(const Rows examples,
                   At(CheckExamples(bundle.serving, model), place, "/serving.json: examples"));
  if (devices.gpu) model.gpu_failure = LoadOnGpu(*devices.gpu, examples, model);
  if (devices.gpu_required) RETURN_IF_ERROR(At(model.gpu_failure, place));

  model.description = Describe(bundle, *model.plan);
  model.description.set_device(model.gpu != nullptr ? devices.gpu->name : devices.cpu.name);
  model.threshold = bundle.model.facts.threshold;
  for (const Column& column : model.schema().columns()) {
    model.all_name_bytes += std::ssize(column.name);
    model.longest_name = std::max(model.longest_name, std::ssize(column.name));
  }
  for (const std::string& name : model.description.classes()) {
    model.longest_name = std::max(model.longest_name, std::ssize(name));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ServedModel>> ServedModel::Load(
    const std::filesystem::path& path, const std::string& name, uint32_t version,
    const Devices& devices) {
  auto model = std::make_shared<ServedModel>();
  RETURN_IF_ERROR(UnlessOutOfMemory([&] { return Fill(path, devices, *model); }));
  model->description.mutable_id()->set_name(name);
  model->description.mutable_id()->set_version(version);
  if (model->description.has_example_request()) {
    model->description.mutable_example_request()->set_model(name);
  }
  return model;
}

int64_t ServedModel::SliceRows(Work work) const {
  const int64_t capacity = EngineFor(work).Capacity(work);
  if (RunsOnGpu(work)) return capacity;
  const int64_t cost = std::ssize(plan->values) / (work.task == Task::kExplain ? 1 : 8);
  return capacity * std::clamp<int64_t>(kSliceSplits / (cost + 1), 1, kMostSliceTiles);
}

}  // namespace understory
