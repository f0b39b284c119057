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

class JsonLinesPrinter final : public Printer {
 public:
  explicit JsonLinesPrinter(const v1::Model& model) {
    for (const v1::ColumnInfo& column : model.columns()) {
      keys_.push_back(absl::StrCat(keys_.empty() ? ",\"contributions\":{" : ",",
                                   JsonString(column.name()), ":"));
    }
    for (const std::string& name : model.classes())
      classes_.push_back(",\"predicted_class\":" + JsonString(name));
  }

  void Print(const Answer& answer, std::string& out) const override {
    AppendList(answer.margin, 1, out += "{\"margin\":");
    AppendList(answer.prediction, 1, out += ",\"prediction\":");
    if (answer.predicted_class >= 0) out += classes_[answer.predicted_class];
    if (!answer.contributions.empty()) {
      AppendList(answer.baseline, 1, out += ",\"baseline\":");
      for (size_t i = 0; i < keys_.size(); ++i)
        AppendList(answer.contributions.subspan(i), keys_.size(), out += keys_[i]);
      out += '}';
    }
    out += "}\n";
  }

 private:
  std::vector<std::string> keys_;
  std::vector<std::string> classes_;
};

// A spreadsheet would run a cell that starts like a formula, so an apostrophe goes in front.
std::string CsvCell(std::string_view text) {
  std::string cell = Printable(text);
  if (cell.find_first_of("=+-@") == cell.find_first_not_of(' ') && !cell.empty() &&
      !ParseDouble(cell))
    cell.insert(0, "'");
  if (cell.find_first_of("\",;") == std::string::npos) return cell;
  return absl::StrCat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
}

class CsvPrinter final : public Printer {
 public:
  CsvPrinter(const v1::Model& model, bool explains) : model_(model), explains_(explains) {
    for (const std::string& name : model.classes()) classes_.push_back(CsvCell(name));
  }

  void PrintHeader(std::string& out) const override {
    const auto add = [&](std::string_view name, uint32_t output) {
      absl::StrAppend(
          &out,
          CsvCell(model_.outputs() == 1 ? std::string(name) : absl::StrCat(name, "[", output, "]")),
          ",");
    };
    if (!classes_.empty()) out += "predicted_class,";
    for (const std::string_view name : {"prediction", "margin", "baseline"}) {
      for (uint32_t i = 0; i < model_.outputs() && (explains_ || name != "baseline"); ++i)
        add(name, i);
    }
    for (uint32_t i = 0; i < model_.outputs() && explains_; ++i) {
      for (const v1::ColumnInfo& column : model_.columns()) add("contribution:" + column.name(), i);
    }
    out.back() = '\n';
  }

  void Print(const Answer& answer, std::string& out) const override {
    const auto add = [&](const auto& values) {
      for (const auto value : values) {
        AppendNumber(value, out);
        out += ',';
      }
    };
    if (answer.predicted_class >= 0) absl::StrAppend(&out, classes_[answer.predicted_class], ",");
    add(answer.prediction);
    add(answer.margin);
    add(answer.baseline);
    add(answer.contributions);
    out.back() = '\n';
  }

 private:
  const v1::Model& model_;
  const bool explains_;
  std::vector<std::string> classes_;
};

}  // namespace

std::unique_ptr<Printer> MakeJsonLinesPrinter(const v1::Model& model) {
  return std::make_unique<JsonLinesPrinter>(model);
}

std::unique_ptr<Printer> MakeCsvPrinter(const v1::Model& model, bool explains) {
  return std::make_unique<CsvPrinter>(model, explains);
}

}  // namespace understory::cli
