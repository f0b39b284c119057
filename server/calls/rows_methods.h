// The methods of understory.v1 that bring rows, and the call that answers each. The server's ports
// and the in-process Host all take them from here, so a new method reaches every door at once.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "server/calls/call.h"

namespace understory {

enum class MethodKind : uint8_t {
  kUnary,   // One request of rows, and one reply.
  kUpload,  // A stream of requests, and one reply.
  kStream,  // Streams both ways.
  kAdmin,   // It brings no rows; see AdminHandler.
};

using MakeCallFunction = std::unique_ptr<Call> (*)(Call::Setting);

struct RowsMethod {
  std::string_view service;
  std::string_view name;
  MethodKind kind;
  MakeCallFunction make;
};

inline constexpr std::string_view kInferenceService = "understory.v1.InferenceService";
inline constexpr std::string_view kPreprocessingService = "understory.v1.PreprocessingService";

inline constexpr RowsMethod kRowsMethods[] = {
    {kInferenceService, "Predict", MethodKind::kUnary, MakePredictCall},
    {kInferenceService, "Explain", MethodKind::kUnary, MakeExplainCall},
    {kInferenceService, "PredictStream", MethodKind::kStream, MakePredictCall},
    {kInferenceService, "ExplainStream", MethodKind::kStream, MakeExplainCall},
    {kInferenceService, "Summarize", MethodKind::kUpload, MakeSummarizeCall},
    {kInferenceService, "Compare", MethodKind::kStream, MakeCompareCall},
    {kInferenceService, "WhatIf", MethodKind::kUnary, MakeWhatIfCall},
    {kInferenceService, "Recourse", MethodKind::kUnary, MakeRecourseCall},
    {kInferenceService, "WhatIfStream", MethodKind::kStream, MakeWhatIfCall},
    {kInferenceService, "RecourseStream", MethodKind::kStream, MakeRecourseCall},
    {kPreprocessingService, "Fit", MethodKind::kUpload, MakeFitCall},
    {kPreprocessingService, "Transform", MethodKind::kUnary, MakeTransformCall},
    {kPreprocessingService, "TransformStream", MethodKind::kStream, MakeTransformCall},
};

}  // namespace understory
