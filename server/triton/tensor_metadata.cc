// Describes a model in the terms of the Open Inference Protocol and of Triton.
#include <algorithm>

#include "absl/strings/strip.h"
#include "models/batch/wire.h"
#include "models/bundle/fil_config.h"
#include "server/triton/tensors.h"

namespace understory {
namespace {

template <typename Tensor>
void Declare(std::string_view name, inference::DataType type, std::vector<int64_t> dims,
             Tensor& tensor) {
  if (dims.empty()) dims = {1};
  tensor.set_name(name);
  tensor.set_data_type(type);
  tensor.mutable_dims()->Assign(dims.begin(), dims.end());
}

// Whether a matrix of float32 would not hold raw rows.
bool NeedsColumns(const ServedModel& model) {
  const bool takes_raw_rows = !model.transformer().state().features().empty();
  return !model.scorer().schema().positional() &&
         std::ranges::any_of(model.scorer().schema().columns(), [&](const Column& column) {
           return column.kind == Column::Kind::kHashed || column.kind == Column::Kind::kCategory ||
                  (takes_raw_rows && (column.kind != Column::Kind::kNumber || !column.float32));
         });
}

inference::DataType TypeOf(const Column& column) {
  if (column.takes_text() || column.kind == Column::Kind::kDate) return inference::TYPE_STRING;
  return column.float32 ? inference::TYPE_FP32 : inference::TYPE_FP64;
}

template <typename Tensor>
void Describe(const Tensor& tensor, bool has_rows,
              inference::ModelMetadataResponse::TensorMetadata& metadata) {
  metadata.set_name(tensor.name());
  metadata.set_datatype(tensor.data_type() == inference::TYPE_STRING
                            ? "BYTES"
                            : absl::StripPrefix(DataType_Name(tensor.data_type()), "TYPE_"));
  if (!has_rows) metadata.add_shape(-1);
  metadata.mutable_shape()->MergeFrom(tensor.dims());
}

void Copy(const Usage::Total& total, inference::StatisticDuration& duration) {
  duration.set_count(total.count);
  duration.set_ns(total.nanoseconds);
}

}  // namespace

inference::ModelConfig ConfigOf(const ServedModel& model) {
  const Signature& signature = model.signature();
  inference::ModelConfig config;
  if (signature.fil != nullptr) config = signature.fil->message;
  config.set_name(model.id().name());
  config.set_backend("fil");
  if (signature.fil != nullptr) return config;

  config.mutable_version_policy()->mutable_all();
  config.set_max_batch_size(kMaxBatchRows);
  if (NeedsColumns(model)) {
    for (const Column& column : model.scorer().schema().columns()) {
      Declare(column.name, TypeOf(column), {}, *config.add_input());
    }
  } else {
    Declare(kMatrixTensor, inference::TYPE_FP32, {model.scorer().schema().size()},
            *config.add_input());
  }
  Declare(kAnswerTensor, inference::TYPE_FP32, signature.answer_dims, *config.add_output());
  if (model.scorer().model().plan().unexplainable.empty()) {
    Declare(kShapTensor, inference::TYPE_FP32, signature.shap_dims, *config.add_output());
  }
  return config;
}

inference::ModelMetadataResponse MetadataOf(const ServedModel& model) {
  const inference::ModelConfig config = ConfigOf(model);
  inference::ModelMetadataResponse metadata;
  metadata.set_name(config.name());
  metadata.set_platform(config.backend());
  const bool has_rows = config.max_batch_size() <= 0;
  for (const auto& input : config.input()) Describe(input, has_rows, *metadata.add_inputs());
  for (const auto& output : config.output()) Describe(output, has_rows, *metadata.add_outputs());
  return metadata;
}

inference::ModelStatistics StatisticsOf(const ServedModel& model) {
  const Usage& usage = model.usage();
  inference::ModelStatistics statistics;
  statistics.set_name(model.id().name());
  statistics.set_version(absl::StrCat(model.id().version()));
  statistics.set_last_inference(usage.last_unix_ms);
  statistics.set_inference_count(usage.rows);
  statistics.set_execution_count(usage.successes.count);
  inference::InferStatistics& times = *statistics.mutable_inference_stats();
  Copy(usage.successes, *times.mutable_success());
  Copy(usage.failures, *times.mutable_fail());
  Copy(usage.queue, *times.mutable_queue());
  Copy(usage.transfer, *times.mutable_compute_input());
  Copy(usage.compute, *times.mutable_compute_infer());
  times.mutable_compute_output()->set_count(usage.compute.count);
  return statistics;
}

}  // namespace understory
