// JSON Lines and CSV: for programs and spreadsheets, with every digit.

#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "client/cli/printer.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

// Printable's escapes for valid UTF-8 are JSON's too.
std::string JsonString(std::string_view text) {
  return absl::StrCat("\"", Printable(absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}})),
                      "\"");
}

// Every `stride`th value. JSON has no infinity, but a number too large for any reader becomes one.
template <typename T>
void AppendList(std::span<const T> values, size_t stride, std::string& out) {
  for (size_t i = 0; i < values.size(); i += stride) {
    out += i == 0 ? '[' : ',';
    if (std::isfinite(values[i])) {
      AppendNumber(values[i], out);
    } else {
      out += std::isnan(values[i]) ? "null" : values[i] > 0 ? "1e999" : "-1e999";
    }
  }
  out += ']';
}

const char* NameOf(v1::RowProblem::Kind kind) {
  constexpr const char* kNames[] = {"unknown",      "missing",  "unseen",
                                    "out of range", "infinite", "unreadable"};
  return kNames[v1::RowProblem::Kind_IsValid(kind) ? kind : 0];
}

class JsonLinesPrinter final : public Printer {
 public:
  explicit JsonLinesPrinter(const Report& report) : report_(report) {
    for (const uint32_t column : report.columns) {
      keys_.push_back(absl::StrCat(keys_.empty() ? "" : ",",
                                   JsonString(report.model.columns(column).name()), ":"));
    }
    for (const std::string& name : report.model.classes()) {
      classes_.push_back(",\"predicted_class\":" + JsonString(name));
    }
  }

  void Print(const Answer& answer, std::string& out) const override {
    out += '{';
    if (report_.numbered) absl::StrAppend(&out, "\"row\":", answer.row + 1, ",");
    if (answer.rejected()) {
      return absl::StrAppend(&out, "\"error\":", JsonString(ProblemsText(answer)), "}\n");
    }
    AppendList(answer.margin, 1, out += "\"margin\":");
    AppendList(answer.prediction, 1, out += ",\"prediction\":");
    if (answer.predicted_class >= 0) out += classes_[answer.predicted_class];
    if (report_.explains) {
      AppendList(answer.baseline, 1, out += ",\"baseline\":");
      out += ",\"contributions\":{";
      for (size_t i = 0; i < keys_.size(); ++i) {
        AppendList(answer.contributions.subspan(i), keys_.size(), out += keys_[i]);
      }
      out += '}';
    }
    for (const v1::RowProblem* flag : answer.problems) {
      absl::StrAppend(&out, flag == answer.problems[0] ? ",\"flags\":{" : ",",
                      JsonString(flag->column()), ":\"", NameOf(flag->kind()), "\"");
    }
    out += answer.problems.empty() ? "}\n" : "}}\n";
  }

 private:
  const Report& report_;
  std::vector<std::string> keys_;
  std::vector<std::string> classes_;
};

// A spreadsheet would run a cell that starts like a formula, so an apostrophe goes in front.
std::string CsvCell(std::string_view text) {
  std::string cell = Printable(text);
  if (cell.find_first_of("=+-@") == cell.find_first_not_of(' ') && !cell.empty() &&
      !ParseDouble(cell)) {
    cell.insert(0, "'");
  }
  if (cell.find_first_of("\",;") == std::string::npos) return cell;
  return absl::StrCat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
}

class CsvPrinter final : public Printer {
 public:
  explicit CsvPrinter(const Report& report) : report_(report) {
    for (const std::string& name : report.model.classes()) classes_.push_back(CsvCell(name));
  }

  void PrintHeader(std::string& out) const override {
    const uint32_t outputs = report_.model.outputs();
    const auto add = [&](std::string_view name, uint32_t output) {
      absl::StrAppend(
          &out, CsvCell(outputs == 1 ? std::string(name) : absl::StrCat(name, "[", output, "]")),
          ",");
    };
    if (report_.numbered) out += "row,";
    if (!classes_.empty()) out += "predicted_class,";
    for (const std::string_view name : {"prediction", "margin", "baseline"}) {
      for (uint32_t i = 0; i < outputs && (report_.explains || name != "baseline"); ++i) {
        add(name, i);
      }
    }
    for (uint32_t i = 0; i < outputs; ++i) {
      for (const uint32_t column : report_.columns) {
        add("contribution:" + report_.model.columns(column).name(), i);
      }
    }
    if (report_.has_problems) out += "problems,";
    out.back() = '\n';
  }

  void Print(const Answer& answer, std::string& out) const override {
    const bool rejected = answer.rejected();
    const auto add = [&](const auto& values) {
      for (const auto value : values) {
        if (!rejected) AppendNumber(value, out);
        out += ',';
      }
    };
    if (report_.numbered) absl::StrAppend(&out, answer.row + 1, ",");
    if (!classes_.empty()) {
      absl::StrAppend(&out, rejected ? "" : classes_[answer.predicted_class], ",");
    }
    add(answer.prediction);
    add(answer.margin);
    add(answer.baseline);
    add(answer.contributions);
    if (report_.has_problems) absl::StrAppend(&out, CsvCell(ProblemsText(answer)), ",");
    out.back() = '\n';
  }

 private:
  const Report& report_;
  std::vector<std::string> classes_;
};

}  // namespace

std::string ProblemsText(const Answer& answer) {
  std::string text;
  for (const v1::RowProblem* problem : answer.problems) {
    absl::StrAppend(&text, text.empty() ? "" : "; ", problem->column(), ": ",
                    problem->error().empty() ? NameOf(problem->kind()) : problem->error());
  }
  return Printable(text);
}

std::unique_ptr<Printer> MakeJsonLinesPrinter(const Report& report) {
  return std::make_unique<JsonLinesPrinter>(report);
}
std::unique_ptr<Printer> MakeCsvPrinter(const Report& report) {
  return std::make_unique<CsvPrinter>(report);
}

}  // namespace understory::cli
