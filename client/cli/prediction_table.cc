// Prints predictions for people, as a table of rounded numbers.
#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/printer.h"
#include "client/cli/terminal_text.h"

namespace understory::cli {
namespace {

constexpr int kNumberWidth = 11;

class PredictionTablePrinter final : public Printer {
 public:
  PredictionTablePrinter(const Report& report, Append append)
      : Printer(report, std::move(append)), model_(report.model) {
    const v1::Model& model = report.model;
    for (const std::string& name : model.classes()) {
      class_width_ = std::max({class_width_, WidthOf(name), 5});
    }
    for (uint32_t i = 0; i < model.outputs(); ++i) {
      headings_.push_back(model.probabilities()  ? absl::StrCat("P(", OutputName(model, i), ")")
                          : model.outputs() == 1 ? "prediction"
                                                 : absl::StrCat("prediction[", i, "]"));
    }
    if (model.has_points()) headings_.emplace_back("score");
    if (model.outputs() == 1 && model.link() != "identity") {
      headings_.push_back(
          model.classes().empty() ? "margin" : absl::StrCat("margin(", OutputName(model, 0), ")"));
    }
  }

  void PrintHeader(std::string& out) const override {
    PrintLine("row", "class", [&](size_t i) { return headings_[i]; }, out);
  }

  void Print(const Answer& answer, std::string& out) const override {
    if (answer.rejected) {
      absl::StrAppendFormat(&out, "%6d  %s%s\n", answer.row + 1, ProblemsText(answer.problems),
                            KeptWords(answer));
      return;
    }
    PrintLine(
        absl::StrCat(answer.row + 1),
        answer.predicted_class < 0 ? "" : model_.classes(answer.predicted_class),
        [&](size_t i) {
          return absl::StrFormat("%.6g", i < answer.prediction.size() ? answer.prediction[i]
                                         : headings_[i] == "score"    ? answer.score[0]
                                                                      : answer.margin[0]);
        },
        out);
    if (!answer.problems.empty()) out.insert(out.size() - 1, "  " + ProblemsText(answer.problems));
    out.insert(out.size() - 1, KeptWords(answer));
  }

 private:
  template <typename Cell>
  void PrintLine(std::string_view row, std::string_view label, const Cell& cell,
                 std::string& out) const {
    absl::StrAppendFormat(&out, "%6s", row);
    if (class_width_ > 0) absl::StrAppend(&out, "  ", Fit(label, class_width_));
    for (size_t i = 0; i < headings_.size(); ++i) {
      const std::string text = cell(i);
      out.append(2 + std::max(0, std::max(kNumberWidth, WidthOf(headings_[i])) - WidthOf(text)),
                 ' ') += text;
    }
    out += '\n';
  }

  const v1::Model& model_;
  int class_width_ = 0;
  std::vector<std::string> headings_;
};

}  // namespace

std::unique_ptr<Writer> MakePredictionTablePrinter(const Report& report, Writer::Append append) {
  return std::make_unique<PredictionTablePrinter>(report, std::move(append));
}

}  // namespace understory::cli
