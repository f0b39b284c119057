// Tables and bar charts: for people, rounded.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/printer.h"
#include "client/cli/terminal_text.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

constexpr int kNumberWidth = 11;
constexpr int kLongestLabel = 24;
constexpr int kLongestBars = 40;

// A binary classifier's one output belongs to its second class.
std::string OutputName(const v1::Model& model, int output) {
  if (model.classes().empty()) return absl::StrCat(output);
  return Printable(model.classes(model.outputs() == 1 ? 1 : output));
}

// Forests of class shares have no link, and a classifier's raw score has no probability.
bool PredictsProbabilities(const v1::Model& model) {
  return !model.classes().empty() &&
         (model.link() == "sigmoid" || model.link() == "softmax" || model.outputs() > 1);
}

class PredictionTablePrinter final : public Printer {
 public:
  explicit PredictionTablePrinter(const v1::Model& model) : model_(model) {
    for (const std::string& name : model.classes()) {
      class_width_ = std::max({class_width_, WidthOf(name), 5});
    }
    for (uint32_t i = 0; i < model.outputs(); ++i) {
      headings_.push_back(PredictsProbabilities(model)
                              ? absl::StrCat("P(", OutputName(model, i), ")")
                          : model.outputs() == 1 ? "prediction"
                                                 : absl::StrCat("prediction[", i, "]"));
    }
    if (model.outputs() == 1 && model.link() != "identity") headings_.emplace_back("margin");
  }

  void PrintHeader(std::string& out) const override {
    PrintLine("row", "class", [&](size_t i) { return headings_[i]; }, out);
  }

  void Print(const Answer& answer, std::string& out) const override {
    if (answer.rejected()) {
      absl::StrAppendFormat(&out, "%6d  %s\n", answer.row + 1, ProblemsText(answer));
      return;
    }
    PrintLine(
        absl::StrCat(answer.row + 1),
        answer.predicted_class < 0 ? "" : model_.classes(answer.predicted_class),
        [&](size_t i) {
          return absl::StrFormat(
              "%.6g", i < answer.prediction.size() ? answer.prediction[i] : answer.margin[0]);
        },
        out);
    if (!answer.problems.empty()) out.insert(out.size() - 1, "  " + ProblemsText(answer));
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

struct Bar {
  std::string name;
  std::string cell;
  double value = 0;
};

class ChartPrinter final : public Printer {
 public:
  ChartPrinter(const Report& report, int top, Terminal terminal)
      : model_(report.model), columns_(report.columns), top_(top), terminal_(terminal) {}

  // A classifier gets one chart, for the class that it predicts.
  void Print(const Answer& answer, std::string& out) const override {
    if (!answer.is_first) out += '\n';
    if (answer.rejected()) {
      return absl::StrAppend(&out, "Row ", answer.row + 1, ": ", ProblemsText(answer), "\n");
    }
    for (int output = 0; output < std::ssize(answer.margin); ++output) {
      if (answer.margin.size() > 1 && answer.predicted_class >= 0 &&
          output != answer.predicted_class) {
        continue;
      }
      if (output > 0 && answer.predicted_class < 0) out += '\n';
      absl::StrAppend(&out, Paint("1", Headline(answer, output)), "\n\n");
      const std::vector<Bar> bars = Largest(answer, output);
      // Enough decimals for four digits of the largest.
      const int decimals =
          bars.empty() || bars[0].value == 0
              ? 3
              : std::clamp<int>(3 - std::floor(std::log10(std::abs(bars[0].value))), 0, 9);
      Draw(bars, decimals, out);
      absl::StrAppendFormat(&out, "\n  baseline %.*f, margin %.*f%s\n", decimals,
                            answer.baseline[output], decimals, answer.margin[output],
                            model_.classes().empty()
                                ? ""
                                : absl::StrCat("; + is toward ", OutputName(model_, output)));
    }
    if (!answer.problems.empty()) absl::StrAppend(&out, "  flagged ", ProblemsText(answer), "\n");
  }

 private:
  std::string Paint(std::string_view style, std::string_view text) const {
    return terminal_.colour ? absl::StrCat("\x1b[", style, "m", text, "\x1b[0m")
                            : std::string(text);
  }

  std::string Headline(const Answer& answer, int output) const {
    const double prediction = answer.prediction[output];
    if (answer.predicted_class < 0) {
      return absl::StrFormat("Row %d%s: %.6g", answer.row + 1,
                             answer.margin.size() > 1 ? absl::StrCat(", output ", output) : "",
                             prediction);
    }
    std::string line = absl::StrCat("Row ", answer.row + 1, ": ",
                                    Printable(model_.classes(answer.predicted_class)));
    const bool is_other_class = answer.margin.size() == 1 && answer.predicted_class == 0;
    if (PredictsProbabilities(model_)) {
      absl::StrAppendFormat(&line, ", probability %.3f",
                            is_other_class ? 1 - prediction : prediction);
    }
    return line;
  }

  std::vector<Bar> Largest(const Answer& answer, int output) const {
    const std::span values =
        answer.contributions.subspan(output * columns_.size(), columns_.size());
    std::vector<int> order(values.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(),
                             [&](int column) { return std::abs(values[column]); });
    std::vector<Bar> bars;
    for (const int column : order) {
      if (std::ssize(bars) < top_) {
        bars.push_back(
            {model_.columns(columns_[column]).name(), answer.cell_text(columns_[column])});
      } else if (std::ssize(bars) == top_) {
        bars.push_back({Count(order.size() - top_, "other")});
      }
      bars.back().value += values[column];
    }
    return bars;
  }

  void Draw(const std::vector<Bar>& bars, int decimals, std::string& out) const {
    const int longest_label = std::clamp((terminal_.width - 30) / 2, 4, kLongestLabel);
    int name_width = 0;
    int cell_width = 0;
    int number_width = 0;
    double low = 0;
    double high = 0;
    for (const Bar& bar : bars) {
      name_width = std::min(std::max(name_width, WidthOf(bar.name)), longest_label);
      cell_width = std::min(std::max(cell_width, WidthOf(bar.cell)), longest_label);
      number_width =
          std::max<int>(number_width, absl::StrFormat("%+.*f", decimals, bar.value).size());
      low = std::min(low, bar.value);
      high = std::max(high, bar.value);
    }
    const int room =
        std::clamp(terminal_.width - name_width - cell_width - number_width - 11, 0, kLongestBars);
    const auto halves = [&](double value) {
      return high > low ? static_cast<int>(std::lround(2 * room * std::abs(value) / (high - low)))
                        : 0;
    };
    for (const Bar& bar : bars) {
      const int size = halves(bar.value);
      std::string blocks;
      for (int i = 0; i < size / 2; ++i) blocks += "█";
      absl::StrAppendFormat(&out, "  %s  %s  %+*.*f  ", Fit(bar.name, name_width),
                            Fit(bar.cell, cell_width), number_width, decimals, bar.value);
      out.append((halves(low) + 1) / 2 - (bar.value < 0 ? (size + 1) / 2 : 0), ' ');
      if (bar.value < 0) {
        absl::StrAppend(&out, Paint("34", (size % 2 == 1 ? "▐" : "") + blocks), "│\n");
      }
      if (bar.value >= 0) {
        absl::StrAppend(&out, "│", Paint("31", blocks + (size % 2 == 1 ? "▌" : "")), "\n");
      }
    }
  }

  const v1::Model& model_;
  const std::vector<uint32_t>& columns_;
  const int top_;
  const Terminal terminal_;
};

}  // namespace

std::unique_ptr<Printer> MakePredictionTablePrinter(const Report& report) {
  return std::make_unique<PredictionTablePrinter>(report.model);
}

std::unique_ptr<Printer> MakeChartPrinter(const Report& report, int top, Terminal terminal) {
  return std::make_unique<ChartPrinter>(report, top, terminal);
}

}  // namespace understory::cli
