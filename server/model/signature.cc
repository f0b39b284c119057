#include "server/model/signature.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/bundle/fil_config.h"

namespace understory {
namespace {

using Dims = std::vector<int64_t>;

// FIL leaves every dim of 1 out of its replies.
Dims Squeezed(Dims dims) {
  std::erase(dims, 1);
  return dims;
}

int64_t ElementsIn(const Dims& dims) {
  int64_t count = 1;
  for (const int64_t dim : dims) {
    if (dim < 0 || __builtin_mul_overflow(count, dim, &count)) return -1;
  }
  return count;
}

// The shape of one row.
template <typename Tensor>
Dims RowDims(const FilConfig& fil, const Tensor& tensor) {
  const bool has_rows = fil.message.max_batch_size() <= 0 && !tensor.dims().empty() &&
                        (tensor.dims(0) == -1 || tensor.dims_size() > 1);
  return {tensor.dims().begin() + has_rows, tensor.dims().end()};
}

// The declared shape of one row if that holds as much as `needed`, or `needed` if it is left open.
template <typename Tensor>
absl::StatusOr<Dims> Check(const FilConfig& fil, const Tensor& tensor, const Dims& needed) {
  if (tensor.data_type() != inference::TYPE_FP32 || tensor.is_shape_tensor()) {
    return Invalid(Quote(tensor.name()), " must be a plain tensor with data_type TYPE_FP32");
  }
  Dims dims = RowDims(fil, tensor);
  if (std::ranges::count(dims, -1) > 0) return needed;
  if (ElementsIn(dims) == ElementsIn(needed)) return dims;
  return Invalid(Quote(tensor.name()), " has dims [", absl::StrJoin(dims, ", "),
                 "], but this model and these parameters give [", absl::StrJoin(needed, ", "), "]");
}

absl::Status Configure(const FilConfig& fil, const Model& model, int64_t outputs,
                       Signature& signature) {
  const inference::ModelConfig& message = fil.message;
  if (!model.facts.library.starts_with(fil.library)) {
    return Invalid("model_type says ", fil.library, ", but the file is from ", model.facts.library);
  }
  if (message.input_size() != 1 || message.input(0).name() != kMatrixTensor) {
    return Invalid("it must have one input, named ", kMatrixTensor);
  }
  if (RowDims(fil, message.input(0)).size() != 1) {
    return Invalid(kMatrixTensor, " must be a matrix, with one dim besides its rows");
  }
  RETURN_IF_ERROR(Check(fil, message.input(0), {model.program.schema().size()}).status());
  if (std::ranges::count(message.output(), kAnswerTensor, &inference::ModelOutput::name) != 1) {
    return Invalid("it must have one output named ", kAnswerTensor);
  }
  const bool is_classifier = fil.is_classifier.value_or(!model.facts.classes.empty());
  if (!fil.is_classifier && is_classifier && !fil.predict_proba) {
    return Invalid("it lacks the parameter is_classifier, which says what output__0 holds");
  }
  for (const inference::ModelOutput& output : message.output()) {
    const bool is_answer = output.name() == kAnswerTensor;
    if (!is_answer && output.name() != kShapTensor) {
      return Invalid("the output ", Quote(output.name()), " is not ", kAnswerTensor, " or ",
                     kShapTensor);
    }
    Dims& dims = is_answer ? signature.answer_dims : signature.shap_dims;
    if (is_answer) dims = {outputs};
    if (is_answer && is_classifier && !fil.predict_proba) {
      signature.answer = Signature::Answer::kClass;
      if (outputs == 1) signature.threshold = fil.threshold;
      dims = {1};
    } else if (is_answer && is_classifier && outputs == 1 &&
               ElementsIn(RowDims(fil, output)) == 2) {
      signature.answer = Signature::Answer::kBothProbabilities;
      dims = {2};
    }
    ASSIGN_OR_RETURN(dims, Check(fil, output, dims));
    if (!output.has_reshape()) dims = Squeezed(dims);
    signature.explains_unasked |= !is_answer;
  }
  if (signature.explains_unasked && !model.facts.unexplainable.empty()) {
    return Invalid("it has ", kShapTensor,
                   ", but the model cannot be explained: ", model.facts.unexplainable);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Signature> Signature::Of(const Bundle& bundle) {
  const Model& model = bundle.model;
  const int64_t outputs = bundle.output.outputs();
  Signature signature{
      .fil = bundle.fil,
      .answer_dims = Squeezed({outputs}),
      .shap_dims = Squeezed({outputs, std::ssize(model.program.contributors()) + 1})};
  // A bare file is read as a booster, and the bundle of a classifier names its classes.
  const bool is_classifier =
      bundle.mlflow ? bundle.mlflow->is_classifier : !bundle.serving.classes().empty();
  if ((is_classifier || model.facts.objective == "multi:softmax") && !model.facts.classes.empty()) {
    signature.output = Output::kClass;
  }
  signature.mlflow = bundle.mlflow.has_value();
  if (bundle.fil != nullptr) {
    RETURN_IF_ERROR(At(Configure(*bundle.fil, model, outputs, signature), bundle.fil->place));
  }
  return signature;
}

}  // namespace understory
