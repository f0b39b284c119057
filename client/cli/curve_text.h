// Formats curves, and the cells and answers in them, for `what-if`, `summarize` and `recourse`.
#pragma once

#include <string>

#include "client/cli/terminal_text.h"
#include "understory/v1/models.pb.h"

namespace understory::cli {

using Curves = google::protobuf::RepeatedPtrField<v1::Curve>;

// Null is empty.
std::string ValueText(const google::protobuf::Value& value);

// Such as "30 to 35", which stops short of 35. Unless it is to be `exact`, numbers are rounded.
std::string StepName(const v1::Curve& curve, const v1::Curve::Step& step, bool exact);

// What a model's predictions are, such as `probability of ">50K"`.
std::string PredictionName(const v1::Model& model, int output);

// Whether each step has the model's number of predictions.
bool CurvesFit(const Curves& curves, const v1::Model& model);

// Appends the keys "curves" and "on_grid" of a JSON object.
void AppendCurvesAsJson(const Curves& curves, std::string& out);

// One chart for each output.
void DrawCurve(const v1::Curve& curve, const v1::Model& model, const Terminal& terminal,
               std::string& out);

// These give the prediction, class and score of a step or a change: as further keys of a JSON
// object, and as further cells of a CSV line under AnswerHeader.
template <typename Answer>
void AppendAnswerAsJson(const Answer& answer, std::string& out);
template <typename Answer>
void AppendAnswerAsCsv(const Answer& answer, const v1::Model& model, std::string& out);
std::vector<std::string> AnswerHeader(const v1::Model& model);

}  // namespace understory::cli
