// Translates between the Open Inference Protocol's messages and our batches, answers and models.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "inference/service.pb.h"
#include "server/model/served_model.h"

namespace understory {

// Makes a batch of the request's inputs, and moves raw contents into it. Bind checks the rest.
absl::Status TakeTensors(inference::ModelInferRequest& request, const ServedModel& model,
                         v1::Batch& batch);

using TensorParameters = google::protobuf::Map<std::string, inference::InferParameter>;

// Refuses, by name, a parameter that would change what a tensor means or where it is.
absl::Status CheckParameters(const TensorParameters& parameters);

// Checks the outputs that a request names, and names the model's usual ones if it has none. Returns
// whether they include the contributions.
absl::StatusOr<bool> SettleOutputs(inference::ModelInferRequest& request, const ServedModel& model);

// The memory that one row's answers take, as results, as tensors and serialised.
int64_t TensorRowBytes(const ServedModel& model, bool explains);

// The request must have been through SettleOutputs.
void WriteTensors(const inference::ModelInferRequest& request, const ServedModel& model,
                  const ScoredRows& scored, inference::ModelInferResponse& reply);

// The model's config.pbtxt, or one that would describe it.
inference::ModelConfig ConfigOf(const ServedModel& model);

// All of the reply to ModelMetadata but its list of versions.
inference::ModelMetadataResponse MetadataOf(const ServedModel& model);

inference::ModelStatistics StatisticsOf(const ServedModel& model);

}  // namespace understory
