// Writes scored rows as the tensors of a reply.

#include <algorithm>

#include "models/base/status.h"
#include "models/base/text.h"
#include "server/triton/tensors.h"

namespace understory {
namespace {

using Answer = Signature::Answer;

constexpr int64_t kMostListedFlags = 10'000;

int64_t AnswerWidth(const ServedModel& model) {
  const Answer answer = model.signature().answer;
  return answer == Answer::kPredictions ? model.scorer().outputs()
         : answer == Answer::kClass     ? 1
                                        : 2;
}

int64_t ShapWidth(const ServedModel& model) {
  return model.scorer().outputs() * (model.scorer().model().plan().layout->width + 1);
}

void FillAnswers(const ServedModel& model, const ScoredRows& scored, float* out) {
  const Signature& signature = model.signature();
  for (int64_t row = 0; row < scored.count(); ++row) {
    const std::span<const double> predictions = scored.Predictions(row);
    if (signature.answer == Answer::kClass) {
      // config.pbtxt may call a model a classifier though its file has no classes.
      *out++ = signature.threshold ? RoundToFloat32(predictions[0]) > *signature.threshold
                                   : model.scorer().model().output.ClassOf(predictions);
      continue;
    }
    if (signature.answer == Answer::kBothProbabilities) *out++ = RoundToFloat32(1 - predictions[0]);
    for (const double prediction : predictions) *out++ = RoundToFloat32(prediction);
  }
}

void FillContributions(const ScoredRows& scored, float* out) {
  for (int64_t row = 0; row < scored.count(); ++row) {
    for (int64_t output = 0; output < scored.shape.outputs; ++output) {
      out = std::ranges::copy(scored.Contributions(row, output), out).out;
      *out++ = RoundToFloat32(scored.Baselines(row)[output]);
    }
  }
}

// The protocol has no place for a row's flags, so they go in two parameters of the reply.
void WriteFlags(const ScoredRows& scored, TensorParameters& parameters) {
  int64_t flags = 0;
  std::string listed;
  scored.ForEachProblem([&](const RowProblem& problem) {
    if (++flags > kMostListedFlags) return;
    absl::StrAppend(&listed, flags == 1 ? "[" : ",", R"({"row":)", problem.row, R"(,"column":)",
                    JsonString(problem.column), R"(,"kind":")",
                    v1::RowProblem::Kind_Name(static_cast<int>(problem.kind)), "\"}");
  });
  if (flags == 0) return;
  parameters["problems"].set_string_param(listed + "]");
  if (flags > kMostListedFlags) {
    parameters["unlisted_flags"].set_int64_param(flags - kMostListedFlags);
  }
}

}  // namespace

absl::StatusOr<bool> SettleOutputs(inference::ModelInferRequest& request,
                                   const ServedModel& model) {
  if (request.outputs().empty()) {
    request.add_outputs()->set_name(kAnswerTensor);
    if (model.signature().explains_unasked) request.add_outputs()->set_name(kShapTensor);
  }
  bool wanted[2] = {};
  for (const auto& output : request.outputs()) {
    const bool is_shap = output.name() == kShapTensor;
    if (!is_shap && output.name() != kAnswerTensor) {
      return Invalid("there is no output ", Quote(output.name()), "; ask for ", kAnswerTensor,
                     " or ", kShapTensor);
    }
    if (std::exchange(wanted[is_shap], true)) {
      return Invalid("output ", Quote(output.name()), " is asked for twice");
    }
    RETURN_IF_ERROR(At(CheckParameters(output.parameters()), "output ", Quote(output.name())));
  }
  return wanted[1];
}

int64_t TensorRowBytes(const ServedModel& model, bool explains) {
  return 32 * model.scorer().outputs() + 8 + (explains ? 12 * ShapWidth(model) : 0);
}

void WriteTensors(const inference::ModelInferRequest& request, const ServedModel& model,
                  const ScoredRows& scored, inference::ModelInferResponse& reply) {
  reply.set_model_name(model.id().name());
  reply.set_model_version(absl::StrCat(model.id().version()));
  reply.set_id(request.id());
  (*reply.mutable_parameters())["sha256"].set_string_param(model.id().sha256());
  if (scored.query.explain != nullptr && scored.query.explain->rescaled) {
    (*reply.mutable_parameters())["rescaled"].set_bool_param(true);
  }
  WriteFlags(scored, *reply.mutable_parameters());
  for (const auto& wanted : request.outputs()) {
    const bool is_shap = wanted.name() == kShapTensor;
    inference::ModelInferResponse::InferOutputTensor& tensor = *reply.add_outputs();
    tensor.set_name(wanted.name());
    tensor.set_datatype("FP32");
    tensor.add_shape(scored.count());
    for (const int64_t dim :
         is_shap ? model.signature().shap_dims : model.signature().answer_dims) {
      tensor.add_shape(dim);
    }
    WireArray<float> values(scored.count() * (is_shap ? ShapWidth(model) : AnswerWidth(model)));
    is_shap ? FillContributions(scored, values.data()) : FillAnswers(model, scored, values.data());
    // Triton's replies are always raw, and its callers count on that.
    if (model.signature().fil != nullptr || !request.raw_input_contents().empty()) {
      reply.add_raw_output_contents(std::move(values).Release());
    } else {
      tensor.mutable_contents()->mutable_fp32_contents()->Assign(values.span().begin(),
                                                                 values.span().end());
    }
  }
}

}  // namespace understory
