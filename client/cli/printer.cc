#include "client/cli/printer.h"

#include <cmath>
#include <map>

#include "absl/strings/str_cat.h"
#include "client/files/data_text.h"
#include "models/base/text.h"

namespace understory::cli {

const char* NameOf(v1::RowProblem::Kind kind) {
  constexpr const char* kNames[] = {"unknown",      "missing",  "unseen",
                                    "out_of_range", "infinite", "unreadable"};
  return kNames[v1::RowProblem::Kind_IsValid(kind) ? kind : 0];
}

const char* NameOf(v1::Unit unit) {
  constexpr const char* kNames[] = {"margin",   "margin", "prediction",
                                    "log_loss", "points", "factor"};
  return kNames[v1::Unit_IsValid(unit) ? unit : 0];
}

std::string RescaledNote(v1::Unit unit) {
  return absl::StrCat("contributions are rescaled to add up to the ", NameOf(unit),
                      ", and are not its exact Shapley values");
}

double OnAxis(v1::Unit unit, double value) {
  return unit == v1::UNIT_FACTOR ? std::log(value) : value;
}

std::string ProblemsText(std::span<const v1::RowProblem* const> problems) {
  std::string text;
  for (const v1::RowProblem* problem : problems) {
    absl::StrAppend(&text, text.empty() ? "" : "; ", problem->column(), ": ",
                    problem->error().empty() ? NameOf(problem->kind()) : problem->error());
  }
  return Printable(text);
}

std::string OutputName(const v1::Model& model, int output) {
  if (model.classes().empty()) return absl::StrCat(output);
  return Printable(model.classes(model.outputs() == 1 ? 1 : output));
}

std::string ValuesText(const v1::Reason& reason) {
  const auto& fields = reason.values().fields();
  std::string text;
  for (const auto& [column, value] :
       std::map<std::string, google::protobuf::Value>(fields.begin(), fields.end())) {
    absl::StrAppend(&text, text.empty() ? "" : ", ",
                    fields.size() == 1 && column == reason.name() ? "" : column + "=",
                    value.has_null_value() ? "(missing)" : PlainText(value));
  }
  return text;
}

}  // namespace understory::cli
