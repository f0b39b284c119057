// One row's curves or recourse in each of the command line's formats.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/curve_text.h"
#include "client/cpp/client.h"
#include "client/files/data_text.h"

namespace understory::cli {

// In both, Json gives keys without their braces, CsvLines the cells under Header and AnswerHeader,
// and Text what follows the row's number.
struct CurvesForm {
  static constexpr auto kMethod = &Client::WhatIfStream;
  using Reply = v1::WhatIfResponse;

  std::vector<std::string> Header() const { return {"column", "value", "low", "high", "on_grid"}; }
  bool Fits(const Reply::Row& row) const { return CurvesFit(row.curves(), model); }
  std::string Json(const Reply::Row& row) const {
    std::string out;
    AppendCurvesAsJson(row.curves(), out);
    return out;
  }
  std::vector<std::string> CsvLines(const Reply::Row& row) const {
    std::vector<std::string> lines;
    for (const v1::Curve& curve : row.curves()) {
      for (const v1::Curve::Step& step : curve.steps()) {
        lines.push_back(absl::StrCat(CsvCell(curve.column()), ",", CsvCell(ValueText(step.value())),
                                     ",", step.has_low() ? FormatNumber(step.low()) : "", ",",
                                     step.has_high() ? FormatNumber(step.high()) : "",
                                     curve.on_grid() ? ",true" : ",false"));
        AppendAnswerAsCsv(step, model, lines.back());
      }
    }
    return lines;
  }
  std::string Text(const Reply::Row& row) const {
    std::string out = "\n";
    for (const v1::Curve& curve : row.curves()) {
      DrawCurve(curve, model, Terminal::OfStandardOutput(), out += '\n');
    }
    return out + "\n";
  }

  const v1::Model& model;
};

struct RecourseForm {
  static constexpr auto kMethod = &Client::RecourseStream;
  using Reply = v1::RecourseResponse;

  std::vector<std::string> Header() const { return {"rank", "changes", "cost", "proven"}; }
  bool Fits(const v1::Recourse& /*row*/) const { return true; }

  // In the model's order, since a message's has none.
  std::vector<std::string> Changed(const v1::Recourse& way) const {
    std::vector<std::string> names;
    for (const v1::ColumnInfo& column : model.columns()) {
      if (way.changes().fields().contains(column.name())) names.push_back(column.name());
    }
    return names;
  }
  std::string JsonOf(const v1::Recourse& way, const google::protobuf::Struct& cells) const {
    std::string out;
    for (const std::string& name : Changed(way)) {
      if (!cells.fields().contains(name)) continue;
      AppendJsonValue(cells.fields().at(name),
                      out += (out.empty() ? "" : ",") + JsonString(name) + ":");
    }
    return way.has_changes() ? "{" + out + "}" : "null";
  }
  std::string Json(const v1::Recourse& way, bool is_first = true) const {
    std::string out = absl::StrCat("\"changes\":", JsonOf(way, way.changes()),
                                   ",\"cost\":", FormatNumber(way.cost()),
                                   ",\"proven\":", way.proven() ? "true" : "false");
    if (!way.has_changes()) return out;
    AppendAnswerAsJson(way, out += ",\"before\":" + JsonOf(way, way.before()));
    if (!is_first) return out;
    out += ",\"alternatives\":[";
    for (const v1::Recourse& other : way.alternatives()) {
      absl::StrAppend(&out, out.back() == '[' ? "{" : ",{", Json(other, false), "}");
    }
    return out + "]";
  }

  static std::vector<const v1::Recourse*> WaysOf(const v1::Recourse& first) {
    std::vector<const v1::Recourse*> ways = {&first};
    for (const v1::Recourse& other : first.alternatives()) ways.push_back(&other);
    return ways;
  }
  std::vector<std::string> CsvLines(const v1::Recourse& row) const {
    std::vector<std::string> lines;
    for (const v1::Recourse* way : WaysOf(row)) {
      lines.push_back(absl::StrCat(lines.size() + 1, ",",
                                   way->has_changes() ? CsvCell(JsonOf(*way, way->changes())) +
                                                            "," + FormatNumber(way->cost())
                                                      : ",",
                                   way->proven() ? ",true" : ",false"));
      AppendAnswerAsCsv(*way, model, lines.back());
    }
    return lines;
  }

  std::string Outcome(const v1::Recourse& way) const {
    std::vector<std::string> parts;
    if (!way.predicted_class().empty()) parts.push_back(way.predicted_class());
    if (way.has_score()) parts.push_back(absl::StrFormat("score %.1f", way.score()));
    for (int i = 0;
         i < way.prediction_size() && (model.classes().empty() || model.outputs() == 1) &&
         std::cmp_less(i, model.outputs());
         ++i) {
      parts.push_back(absl::StrFormat("%s %.4g", PredictionName(model, i), way.prediction(i)));
    }
    return Printable(absl::StrJoin(parts, ", "));
  }
  std::string Text(const v1::Recourse& row) const {
    if (!row.has_changes()) {
      return row.proven() ? ": no allowed change reaches the goal, which is proven\n"
                          : ": no change was found in time; one may exist, so raise --seconds\n";
    }
    if (row.changes().fields().empty()) return ": at the goal already: " + Outcome(row) + "\n";
    std::string out = row.proven() ? ": the cheapest change, which is proven\n"
                                   : ": the cheapest change found in time; raise --seconds\n";
    const auto shown = [](const google::protobuf::Struct& cells, const std::string& name) {
      const std::string text =
          cells.fields().contains(name) ? ValueText(cells.fields().at(name)) : "";
      return text.empty() ? "(missing)" : Printable(text);
    };
    for (const v1::Recourse* way : WaysOf(row)) {
      const char* lead = way == &row ? "     " : "  or ";
      for (const std::string& name : Changed(*way)) {
        absl::StrAppend(&out, std::exchange(lead, " and "), Printable(name), ": ",
                        shown(way->before(), name), " → ", shown(way->changes(), name), "\n");
      }
      absl::StrAppendFormat(&out, "       costs %.3g, and gives %s\n", way->cost(), Outcome(*way));
    }
    return out;
  }

  const v1::Model& model;
};

}  // namespace understory::cli
