#include "client/cli/curve_text.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "client/cli/chart.h"
#include "client/cli/printer.h"
#include "client/files/data_text.h"
#include "models/batch/dates.h"
#include "models/batch/schema.h"

namespace understory::cli {
namespace {

bool IsRange(const v1::Curve& curve, const v1::Curve::Step& step) {
  return curve.of_ranges() && !step.value().has_null_value();
}

// Whether the row's own value is in the step. Dates are text, and sort as such.
bool Holds(const v1::Curve& curve, int index) {
  const v1::Curve::Step& step = curve.steps(index);
  const google::protobuf::Value& own = curve.value();
  if (!curve.has_value()) return false;
  if (!IsRange(curve, step)) return ValueText(step.value()) == ValueText(own);
  const double number =
      own.has_number_value() ? own.number_value() : ParseDate(own.string_value()).value_or(NAN);
  return number >= (step.has_low() ? step.low() : -HUGE_VAL) &&
         number < (step.has_high() ? step.high() : HUGE_VAL);
}

}  // namespace

std::string ValueText(const google::protobuf::Value& value) {
  if (value.has_number_value()) return ExactText(FromReal(value.number_value()));
  return value.has_bool_value() ? (value.bool_value() ? "true" : "false") : value.string_value();
}

std::string StepName(const v1::Curve& curve, const v1::Curve::Step& step, bool exact) {
  if (!IsRange(curve, step)) {
    return step.value().has_null_value() ? "(missing)" : ValueText(step.value());
  }
  const auto text = [&](double number) {
    if (exact) return FormatNumber(number);
    if (!step.value().has_string_value()) {
      return std::abs(number) < 1e6 ? absl::StrFormat("%.6g", number)
                                    : absl::StrFormat("%.0f", number);
    }
    return absl::FormatTime("%Y-%m-%d %H:%M", absl::FromUnixSeconds(std::llround(number)),
                            absl::UTCTimeZone());
  };
  if (!step.has_low()) return step.has_high() ? "below " + text(step.high()) : "any value";
  return text(step.low()) + (step.has_high() ? " to " + text(step.high()) : " and above");
}

std::string PredictionName(const v1::Model& model, int output) {
  if (model.classes().empty() && model.outputs() == 1) return "prediction";
  return absl::StrCat(model.probabilities() ? "probability of " : "prediction for ",
                      model.classes().empty() ? "output " : "", Quote(OutputName(model, output)));
}

bool CurvesFit(const Curves& curves, const v1::Model& model) {
  return std::ranges::all_of(curves, [&](const v1::Curve& curve) {
    return std::ranges::all_of(curve.steps(), [&](const v1::Curve::Step& step) {
      return std::cmp_equal(step.prediction_size(), model.outputs());
    });
  });
}

template <typename Answer>
void AppendAnswerAsJson(const Answer& answer, std::string& out) {
  const auto& values = answer.prediction();
  AppendJsonList<double>({values.data(), values.data() + values.size()}, 1,
                         out += ",\"prediction\":");
  if (!answer.predicted_class().empty()) {
    out += ",\"predicted_class\":" + JsonString(answer.predicted_class());
  }
  if (answer.has_score()) AppendJsonNumber(answer.score(), out += ",\"score\":");
}

template <typename Answer>
void AppendAnswerAsCsv(const Answer& answer, const v1::Model& model, std::string& out) {
  for (int i = 0; std::cmp_less(i, model.outputs()); ++i) {
    out += i < answer.prediction_size() ? "," + FormatNumber(answer.prediction(i)) : ",";
  }
  if (!model.classes().empty()) out += "," + CsvCell(answer.predicted_class());
  if (model.has_points()) out += answer.has_score() ? "," + FormatNumber(answer.score()) : ",";
}

template void AppendAnswerAsJson(const v1::Recourse&, std::string&);
template void AppendAnswerAsCsv(const v1::Recourse&, const v1::Model&, std::string&);
template void AppendAnswerAsCsv(const v1::Curve::Step&, const v1::Model&, std::string&);

std::vector<std::string> AnswerHeader(const v1::Model& model) {
  std::vector<std::string> names;
  names.reserve(model.outputs());
  for (uint32_t i = 0; i < model.outputs(); ++i) {
    names.push_back(model.outputs() == 1 ? "prediction" : absl::StrCat("prediction[", i, "]"));
  }
  if (!model.classes().empty()) names.emplace_back("predicted_class");
  if (model.has_points()) names.emplace_back("score");
  return names;
}

void AppendCurvesAsJson(const Curves& curves, std::string& out) {
  std::string on_grid;
  out += "\"curves\":{";
  for (const v1::Curve& curve : curves) {
    absl::StrAppend(&out, out.back() == '{' ? "" : ",", JsonString(curve.column()), ":[");
    for (const v1::Curve::Step& step : curve.steps()) {
      AppendJsonValue(step.value(), out += out.back() == '[' ? "{\"value\":" : ",{\"value\":");
      if (IsRange(curve, step)) {
        AppendJsonNumber(step.has_low() ? step.low() : kMissing, out += ",\"low\":");
        AppendJsonNumber(step.has_high() ? step.high() : kMissing, out += ",\"high\":");
      }
      AppendAnswerAsJson(step, out);
      out += '}';
    }
    out += ']';
    if (curve.on_grid()) on_grid += (on_grid.empty() ? "" : ",") + JsonString(curve.column());
  }
  absl::StrAppend(&out, "},\"on_grid\":[", on_grid, "]");
}

void DrawCurve(const v1::Curve& curve, const v1::Model& model, const Terminal& terminal,
               std::string& out) {
  for (int output = 0; std::cmp_less(output, model.outputs()); ++output) {
    const std::string title = absl::StrCat(
        curve.has_value() ? "The " : "The mean ", PredictionName(model, output), " as ",
        Printable(curve.column()), " varies", curve.on_grid() ? ", at these values only" : "");
    out += terminal.Paint("1", terminal.Wrap(title, 0));
    std::vector<Bar> bars;
    for (const v1::Curve::Step& step : curve.steps()) {
      std::string detail = step.predicted_class();
      if (step.has_score()) absl::StrAppendFormat(&detail, " %.0f", step.score());
      if (Holds(curve, bars.size())) detail += " (now)";
      bars.push_back(
          {StepName(curve, step, false), detail, 0, step.prediction(output), Bar::Kind::kSize});
    }
    if (!bars.empty()) DrawChart(bars, terminal, out);
  }
}

}  // namespace understory::cli
