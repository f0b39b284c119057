// Turns the tensors of a request into a batch.
#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/str_join.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/builder.h"
#include "models/batch/row_error.h"
#include "models/batch/wire.h"
#include "server/triton/tensors.h"

namespace understory {
namespace {

using Input = inference::ModelInferRequest::InferInputTensor;
using Contents = inference::InferTensorContents;

// In the order of v1::DataType, from 1.
constexpr std::string_view kNumberTypes[] = {"FP32",  "FP64",  "BOOL",   "INT8",   "INT16", "INT32",
                                             "INT64", "UINT8", "UINT16", "UINT32", "UINT64"};

std::string ShapeOf(const Input& input) {
  const auto dims = std::span(input.shape().data(), std::min(input.shape_size(), 8));
  return absl::StrCat("[", absl::StrJoin(dims, ", "), input.shape_size() > 8 ? ", ...]" : "]");
}

absl::Status CheckCount(int64_t count, int64_t cells, std::string_view field) {
  if (count == cells) return absl::OkStatus();
  return Invalid("its shape needs ", Count(cells, "value"), ", but ", field, " has ", count);
}

template <typename T, typename Values>
absl::StatusOr<std::string> Pack(const Values& values, int64_t cells, std::string_view field) {
  RETURN_IF_ERROR(CheckCount(values.size(), cells, field));
  std::string bytes;
  bytes.reserve(cells * sizeof(T));
  for (const auto value : values) {
    if constexpr (sizeof(T) < sizeof(value)) {
      if (!std::in_range<T>(value)) return Invalid(value, " does not fit its datatype");
    }
    AppendBytes(static_cast<T>(value), bytes);
  }
  return bytes;
}

absl::StatusOr<std::string> Pack(const Contents& contents, v1::DataType type, int64_t cells) {
  switch (type) {
    case v1::DATA_TYPE_FLOAT32:
      return Pack<float>(contents.fp32_contents(), cells, "fp32_contents");
    case v1::DATA_TYPE_FLOAT64:
      return Pack<double>(contents.fp64_contents(), cells, "fp64_contents");
    case v1::DATA_TYPE_BOOL:
      return Pack<bool>(contents.bool_contents(), cells, "bool_contents");
    case v1::DATA_TYPE_INT8:
      return Pack<int8_t>(contents.int_contents(), cells, "int_contents");
    case v1::DATA_TYPE_INT16:
      return Pack<int16_t>(contents.int_contents(), cells, "int_contents");
    case v1::DATA_TYPE_INT32:
      return Pack<int32_t>(contents.int_contents(), cells, "int_contents");
    case v1::DATA_TYPE_INT64:
      return Pack<int64_t>(contents.int64_contents(), cells, "int64_contents");
    case v1::DATA_TYPE_UINT8:
      return Pack<uint8_t>(contents.uint_contents(), cells, "uint_contents");
    case v1::DATA_TYPE_UINT16:
      return Pack<uint16_t>(contents.uint_contents(), cells, "uint_contents");
    case v1::DATA_TYPE_UINT32:
      return Pack<uint32_t>(contents.uint_contents(), cells, "uint_contents");
    default:
      return Pack<uint64_t>(contents.uint64_contents(), cells, "uint64_contents");
  }
}

// `raw` is null if the request has typed contents.
absl::Status TakeNumbers(const Input& input, std::string* raw, int64_t cells,
                         v1::Numbers& numbers) {
  const auto* found = std::ranges::find(kNumberTypes, input.datatype());
  if (found == std::end(kNumberTypes)) {
    return Invalid("its datatype ", Quote(input.datatype()), " is not one of ",
                   absl::StrJoin(kNumberTypes, ", "), " or, for a single column, BYTES");
  }
  numbers.set_type(static_cast<v1::DataType>(found - kNumberTypes + 1));
  if (raw == nullptr) {
    ASSIGN_OR_RETURN(*numbers.mutable_values(), Pack(input.contents(), numbers.type(), cells));
    return absl::OkStatus();
  }
  const int64_t bytes = cells * SizeOf(static_cast<DataType>(numbers.type()));
  if (std::ssize(*raw) != bytes) {
    return Invalid("it has ", Count(std::ssize(*raw), "byte"), ", but ", ShapeOf(input), " of ",
                   input.datatype(), " takes ", bytes);
  }
  numbers.set_values(std::move(*raw));
  return absl::OkStatus();
}

absl::Status TakeText(const Input& input, const std::string* raw, int64_t rows, v1::Text& text) {
  if (raw == nullptr) {
    RETURN_IF_ERROR(CheckCount(input.contents().bytes_contents_size(), rows, "bytes_contents"));
    for (const std::string& value : input.contents().bytes_contents()) AppendText(value, text);
    return absl::OkStatus();
  }
  int64_t count = 0;
  for (std::string_view rest = *raw; !rest.empty(); ++count) {
    if (rest.size() < 4 || LoadAt<uint32_t>(rest.data(), 0) > rest.size() - 4) {
      return RowError{"UNREADABLE", count}.AttachTo(
          Invalid("row ", count + 1,
                  " is cut short; each BYTES element is a little-endian uint32 length and its "
                  "bytes"));
    }
    const std::string_view value = rest.substr(4, LoadAt<uint32_t>(rest.data(), 0));
    AppendText(value, text);
    rest.remove_prefix(4 + value.size());
  }
  return CheckCount(count, rows, "its raw contents");
}

// KServe's own tree servers take the matrix under any name.
bool IsMatrix(const inference::ModelInferRequest& request, const ServedModel& model) {
  const Input& input = request.inputs(0);
  return request.inputs_size() == 1 &&
         (input.name() == kMatrixTensor ||
          (model.signature().fil == nullptr && input.shape_size() == 2 &&
           (input.shape(1) > 1 || model.scorer().schema().size() == 1) &&
           !model.scorer().schema().Find(input.name())));
}

absl::Status TakeMatrix(const Input& input, std::string* raw, const ServedModel& model,
                        v1::Batch& batch) {
  const uint32_t width = model.scorer().schema().size();
  if (input.shape_size() != 2 || input.shape(1) != width) {
    return Invalid("its shape is ", ShapeOf(input), ", but the model takes [rows, ", width, "]");
  }
  if (model.signature().fil != nullptr && input.datatype() != "FP32") {
    return Invalid("its datatype is ", Quote(input.datatype()), ", but config.pbtxt says FP32");
  }
  v1::Block& block = *batch.add_blocks();
  block.set_width(width);
  // Trees see a category as its code, and so FIL's callers send that.
  block.mutable_dense()->set_codes(
      model.transformer().state().features().empty() &&
      std::ranges::none_of(model.scorer().schema().text_columns(), [&](uint32_t column) {
        return model.scorer().schema().columns()[column].kind == Column::Kind::kHashed;
      }));
  return TakeNumbers(input, raw, int64_t{batch.rows()} * width, *block.mutable_dense());
}

absl::Status TakeColumn(const Input& input, std::string* raw, v1::Batch& batch) {
  if (input.shape_size() > 2 || (input.shape_size() == 2 && input.shape(1) != 1)) {
    return Invalid("its shape is ", ShapeOf(input),
                   ", but a column's is [rows] or [rows, 1]; a matrix of all the columns is sent "
                   "alone, as ",
                   kMatrixTensor);
  }
  v1::Column& column = *batch.add_columns();
  column.set_name(input.name());
  return input.datatype() == "BYTES"
             ? TakeText(input, raw, batch.rows(), *column.mutable_text())
             : TakeNumbers(input, raw, batch.rows(), *column.mutable_numbers());
}

absl::Status CheckTensor(const Input& input, const Input& first, bool is_raw) {
  RETURN_IF_ERROR(CheckParameters(input.parameters()));
  if (input.name().empty()) return Invalid("it needs a name");
  if (is_raw && input.contents().ByteSizeLong() > 0) {
    return Invalid("it has contents, though the request has raw_input_contents; send one");
  }
  if (input.shape().empty() || input.shape(0) < 0 || input.shape(0) > kMaxBatchRows) {
    return Invalid("its shape is ", ShapeOf(input), ", but must start with the rows, from 0 to ",
                   kMaxBatchRows);
  }
  if (input.shape(0) == first.shape(0)) return absl::OkStatus();
  return Invalid("it has ", Count(input.shape(0), "row"), ", but ", Quote(first.name()), " has ",
                 first.shape(0));
}

}  // namespace

absl::Status CheckParameters(const TensorParameters& parameters) {
  for (const auto& [name, value] : parameters) {
    if (name == "shared_memory_region" || (name == "classification" && value.int64_param() != 0) ||
        (name == "content_type" && value.string_param() == "base64")) {
      return Invalid("its parameter ", Quote(name), " is not offered; leave it out");
    }
  }
  return absl::OkStatus();
}

absl::Status TakeTensors(inference::ModelInferRequest& request, const ServedModel& model,
                         v1::Batch& batch) {
  if (request.inputs().empty()) return Invalid("the request has no inputs");
  const bool is_raw = !request.raw_input_contents().empty();
  if (is_raw && request.raw_input_contents_size() != request.inputs_size()) {
    return Invalid("the request has ", Count(request.inputs_size(), "input"), " but ",
                   request.raw_input_contents_size(), " raw_input_contents");
  }
  const bool is_matrix = IsMatrix(request, model);
  if (!is_matrix && model.scorer().schema().positional()) {
    return Invalid("input ", Quote(request.inputs(0).name()),
                   ": this model's columns have no names, so it takes one matrix, ", kMatrixTensor);
  }
  for (int i = 0; i < request.inputs_size(); ++i) {
    const Input& input = request.inputs(i);
    std::string* raw = is_raw ? request.mutable_raw_input_contents(i) : nullptr;
    absl::Status status = CheckTensor(input, request.inputs(0), is_raw);
    if (status.ok()) {
      batch.set_rows(input.shape(0));
      status = is_matrix ? TakeMatrix(input, raw, model, batch) : TakeColumn(input, raw, batch);
    }
    if (!status.ok()) return At(status, "input ", Quote(input.name()));
  }
  return absl::OkStatus();
}

}  // namespace understory
