// How other servers' protocols see a model. In the Open Inference Protocol its tensors are those of
// Triton's FIL back end, shaped as config.pbtxt says if the model has one.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "models/bundle/bundle.h"

namespace understory {

inline constexpr std::string_view kMatrixTensor = "input__0";
inline constexpr std::string_view kAnswerTensor = "output__0";
inline constexpr std::string_view kShapTensor = "treeshap_output";

struct Signature {
  // What output__0 holds.
  enum class Answer : uint8_t { kPredictions, kClass, kBothProbabilities };

  // What stands for a row in {"predictions": [...]}.
  enum class Output : uint8_t { kPrediction, kClass, kMargin, kScore };

  // An error if the bundle's configuration does not fit its model.
  static absl::StatusOr<Signature> Of(const Bundle& bundle);

  std::shared_ptr<const FilConfig> fil;  // Null if there is no config.pbtxt.
  Answer answer = Answer::kPredictions;
  std::optional<float> threshold;  // For kClass, in place of the output stage's decision.
  bool explains_unasked = false;   // A request that names no outputs gets contributions too.
  // The shape of one row in a reply.
  std::vector<int64_t> answer_dims;
  std::vector<int64_t> shap_dims;

  Output output = Output::kPrediction;  // What the trained object's own predict gives.
  bool mlflow = false;                  // The model is a folder that MLflow saved.
};

}  // namespace understory
