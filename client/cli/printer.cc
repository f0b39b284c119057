#include "client/cli/printer.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/bytes.h"

namespace understory::cli {
namespace {

// Returns one row of a row-major buffer, or an empty span if the buffer is empty.
template <typename T>
std::span<const T> RowOf(const std::string& buffer, size_t row, size_t width) {
  return buffer.empty() ? std::span<const T>() : View<T>(buffer).subspan(row * width, width);
}

void AddExplanation(const Report& report, const v1::ResultBatch& batch, size_t row,
                    Answer& answer) {
  const size_t outputs = report.model.outputs();
  const size_t width = report.names.size();
  answer.baseline = RowOf<double>(batch.baselines(), row, outputs);
  answer.contributions = RowOf<float>(batch.contributions(), row, outputs * width);
  answer.interactions =
      RowOf<float>(batch.interactions(), row, report.pair_outputs.size() * width * width);
  const size_t pairs = report.pair_outputs.size() * report.top_pairs;
  const std::span columns = RowOf<uint32_t>(batch.pair_columns(), row, 2 * pairs);
  const std::span values = RowOf<float>(batch.pair_values(), row, pairs);
  answer.pairs.clear();
  for (size_t i = 0; i < pairs; ++i) {
    if (columns[2 * i] == kNoPair || columns[2 * i + 1] == kNoPair) continue;
    answer.pairs.push_back(
        {report.pair_outputs[i / report.top_pairs], columns[2 * i], columns[2 * i + 1], values[i]});
  }
}

}  // namespace

absl::Status Printer::Write(const Answers& answers) {
  std::string out;
  if (!std::exchange(started_, true)) PrintHeader(out);
  ASSIGN_OR_RETURN(const std::vector<TextCells> kept, KeptTexts(answers));
  const v1::ResultBatch& batch = answers.batch;
  const size_t outputs = report_.model.outputs();
  Answer answer{.reasons = answers.reasons ? &*answers.reasons : nullptr};
  answer.cell_text = [&](int column) { return answers.cell_text(answer.place, column); };
  for (int64_t i = 0; i < answers.count; ++i) {
    answer.place = i;
    answer.row =
        report_.numbered ? View<int64_t>(batch.ids().numbers().values())[i] : answers.first + i;
    answer.is_first = answers.first + i == 0;
    answer.kept.clear();
    for (const TextCells& cells : kept) answer.kept.push_back(cells.At(i));
    answer.problems = answers.ProblemsOf(i);
    answer.rejected = answers.Rejected(i);
    answer.margin = RowOf<double>(batch.margins(), i, outputs);
    answer.prediction = RowOf<double>(batch.predictions(), i, outputs);
    answer.score = RowOf<double>(batch.scores(), i, 1);
    if (!batch.classes().empty()) answer.predicted_class = View<int32_t>(batch.classes())[i];
    if (report_.explains) AddExplanation(report_, batch, i, answer);
    Print(answer, out);
  }
  return append_(out);
}

std::string Printer::KeptWords(const Answer& answer) const {
  std::string text;
  for (size_t i = 0; i < answer.kept.size(); ++i) {
    absl::StrAppend(&text, i > 0 ? ", " : " (", report_.kept[i], "=", answer.kept[i].text);
  }
  return text.empty() ? text : Printable(text) + ")";
}

std::string RescaledNote(v1::Unit unit) {
  return absl::StrCat("contributions are rescaled to add up to the ", NameOf(unit),
                      ", and are not its exact Shapley values");
}

double OnAxis(v1::Unit unit, double value) {
  return unit == v1::UNIT_FACTOR ? std::log(value) : value;
}

std::string OutputName(const v1::Model& model, int output) {
  if (model.classes().empty()) return absl::StrCat(output);
  return Printable(model.classes(model.outputs() == 1 ? 1 : output));
}

}  // namespace understory::cli
