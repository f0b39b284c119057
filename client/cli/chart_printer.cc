// Prints explanations for people, as a waterfall chart from the baseline or as a list of reasons.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/chart.h"
#include "client/cli/printer.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

class ChartPrinter final : public Printer {
 public:
  ChartPrinter(const Report& report, Append append, int top, Terminal terminal)
      : Printer(report, std::move(append)), model_(report.model), top_(top), terminal_(terminal) {}

  void Print(const Answer& answer, std::string& out) const override {
    if (!answer.is_first) out += '\n';
    if (answer.rejected) {
      return absl::StrAppend(&out, RowName(answer), ": ", ProblemsText(answer.problems), "\n");
    }
    const std::vector<int> outputs = OutputsToShow(answer);
    for (const int output : outputs) {
      if (output != outputs[0]) out += '\n';
      absl::StrAppend(&out, terminal_.Paint("1", terminal_.Wrap(Headline(answer, output), 0)),
                      terminal_.Wrap(Flags(answer), 2), "\n");
      if (answer.reasons != nullptr) {
        ListReasons(*answer.reasons, answer.place, out);
      } else {
        DrawWaterfall(answer, output, out);
        DrawPairs(answer, output, out);
      }
    }
    if (report_.rescaled) out += terminal_.Wrap(RescaledNote(report_.unit), 2);
  }

 private:
  bool in_factors() const { return report_.unit == v1::UNIT_FACTOR; }

  static std::string Flags(const Answer& answer) {
    return answer.problems.empty() ? "" : "flagged " + ProblemsText(answer.problems);
  }

  std::string RowName(const Answer& answer) const {
    return absl::StrCat("Row ", answer.row + 1, KeptWords(answer));
  }

  // A classifier gets one chart, for its predicted class, unless --pair-outputs selects others.
  std::vector<int> OutputsToShow(const Answer& answer) const {
    const int count = answer.margin.size();
    if (!report_.pair_outputs.empty() && std::ssize(report_.pair_outputs) < count) {
      return {report_.pair_outputs.begin(), report_.pair_outputs.end()};
    }
    if (answer.predicted_class >= 0) return {count == 1 ? 0 : answer.predicted_class};
    if (answer.reasons != nullptr) {
      return {static_cast<int>(std::clamp<int64_t>(
          ParseInteger(answer.reasons->Outcome(answer.place)).value_or(0), 0, count - 1))};
    }
    std::vector<int> all(count);
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  std::string Headline(const Answer& answer, int output) const {
    const double prediction = answer.prediction[output];
    const bool several = answer.margin.size() > 1;
    if (answer.predicted_class < 0) {
      return absl::StrFormat("%s%s: %.6g", RowName(answer),
                             several ? absl::StrCat(", output ", output) : "", prediction);
    }
    std::string line = absl::StrCat(
        RowName(answer), ": ", several && output != answer.predicted_class ? "not " : "",
        Printable(model_.classes(several ? output : answer.predicted_class)));
    if (model_.probabilities()) {
      absl::StrAppendFormat(&line, ", probability %.3f",
                            !several && answer.predicted_class == 0 ? 1 - prediction : prediction);
    }
    for (const double score : answer.score) absl::StrAppendFormat(&line, ", score %.0f", score);
    return line;
  }

  void DrawWaterfall(const Answer& answer, int output, std::string& out) const {
    std::vector<Bar> changes;
    const size_t width = report_.names.size();
    changes.reserve(width);
    for (size_t i = 0; i < width; ++i) {
      changes.push_back({report_.names[i],
                         report_.columns[i] < 0 ? "" : answer.cell_text(report_.columns[i]), 0,
                         OnAxis(report_.unit, answer.contributions[output * width + i])});
    }
    out += SignNote(model_, report_.unit, output, terminal_);
    DrawChart(Waterfall(OnAxis(report_.unit, answer.baseline[output]), std::move(changes), top_,
                        in_factors() ? "prediction" : NameOf(report_.unit)),
              terminal_, out, in_factors());
    // The headline is about the predicted class, which is not always the one that the chart is
    // about.
    if (report_.unit == v1::UNIT_MARGIN && model_.probabilities() && model_.outputs() == 1) {
      out += terminal_.Wrap(absl::StrFormat("That margin is a probability of %.3f for %s.",
                                            answer.prediction[0], OutputName(model_, 0)),
                            2);
    }
  }

  // A pair's effect is split between two equal entries of the matrix, so the value is doubled.
  void DrawPairs(const Answer& answer, uint32_t output, std::string& out) const {
    std::vector<Bar> bars;
    for (const Answer::Pair& pair : answer.pairs) {
      if (pair.output != output) continue;
      bars.push_back(
          {report_.names[pair.first], "× " + report_.names[pair.second], 0, 2.0 * pair.value});
    }
    if (bars.empty()) return;
    out += "\n" + terminal_.Wrap("What the strongest pairs add, beyond their columns alone:", 2) +
           "\n";
    DrawChart(bars, terminal_, out);
  }

  void ListReasons(const ReasonsView& reasons, int64_t row, std::string& out) const {
    std::vector<Bar> bars;
    for (const ReasonsView::Reason& reason : reasons.Of(row)) {
      std::string cells;
      reasons.AppendCells(reason, cells);
      bars.push_back({reason.heading->name(), cells, 0, OnAxis(report_.unit, reason.contribution)});
    }
    if (!bars.empty()) out += SignNote(model_, report_.unit, 0, terminal_, reasons.Outcome(row));
    std::string chart;
    DrawChart(bars, terminal_, chart, in_factors());
    // The code and text that the bundle gives a reason go under its bar.
    size_t start = 0;
    for (const ReasonsView::Reason& reason : reasons.Of(row)) {
      const size_t end = chart.find('\n', start) + 1;
      out += chart.substr(start, end - start);
      start = end;
      const bool both = !reason.heading->code().empty() && !reason.heading->text().empty();
      out += terminal_.Wrap(
          Printable(absl::StrCat(reason.heading->code(), both ? ": " : "", reason.heading->text())),
          4);
    }
    if (bars.empty()) out += "  no reasons\n";
    if (reasons.Withheld(row).empty()) return;
    out += terminal_.Wrap("withheld: " + Printable(absl::StrJoin(reasons.Withheld(row), ", ")), 2);
  }

  const v1::Model& model_;
  const int top_;
  const Terminal terminal_;
};

}  // namespace

std::string SignNote(const v1::Model& model, v1::Unit unit, int output, const Terminal& terminal,
                     std::optional<std::string_view> outcome) {
  const auto note = [&](const auto&... words) {
    std::string line = Printable(absl::StrCat(words...));
    line[0] = absl::ascii_toupper(line[0]);
    return terminal.Wrap(line, 2);
  };
  if (unit == v1::UNIT_LOG_LOSS) return note("Log loss: + is a worse fit to the row's label");
  if (unit == v1::UNIT_FACTOR) return note("Factors: above 1 raises the prediction");
  const bool in_points = unit == v1::UNIT_POINTS;
  const std::string scale = in_points                     ? "points"
                            : unit != v1::UNIT_PREDICTION ? model.margin_scale()
                            : model.probabilities()       ? "probability"
                                                          : "prediction";
  if (model.classes().empty()) return note(scale, ": + raises it, and - lowers it");
  const bool is_binary = model.outputs() == 1;
  const bool falls = in_points && model.points().points_to_double() > 0;
  const std::string_view toward = outcome.value_or(model.classes(is_binary ? !falls : output));
  return note(scale, in_points ? "" : absl::StrCat(" of ", toward), ": + is toward ", toward,
              is_binary ? ", and - toward " + model.classes(toward == model.classes(0)) : "");
}

std::unique_ptr<Writer> MakeChartPrinter(const Report& report, Writer::Append append, int top,
                                         Terminal terminal) {
  return std::make_unique<ChartPrinter>(report, std::move(append), top, terminal);
}

}  // namespace understory::cli
