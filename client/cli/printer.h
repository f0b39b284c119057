// Printers are the writers that go row by row: JSON Lines, and the table and chart for people.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/cli/terminal_text.h"
#include "client/cli/writer.h"

namespace understory::cli {

// How many columns a chart shows, unless --top says.
inline constexpr int kUsualTop = 20;

// One row of Answers.
struct Answer {
  struct Pair {
    uint32_t output = 0;
    uint32_t first = 0;  // In Report::names.
    uint32_t second = 0;
    float value = 0;
  };

  int64_t row = 0;  // In the files, from 0.
  bool is_first = false;
  int64_t place = 0;  // In its run.
  std::vector<TextCell> kept;
  bool rejected = false;  // It then has one problem, and no answers.
  std::span<const v1::RowProblem> problems;
  std::span<const double> margin;
  std::span<const double> prediction;
  int predicted_class = -1;       // -1 unless the model is a classifier.
  std::span<const double> score;  // One, or none.
  // Explanations only.
  std::span<const double> baseline;
  std::span<const float> contributions;  // [output][name]
  std::span<const float> interactions;   // [pair output][name][name]
  std::vector<Pair> pairs;
  const ReasonsView* reasons = nullptr;       // For its whole run.
  std::function<std::string(int)> cell_text;  // What was sent in a column; for charts alone.
};

std::string RescaledNote(v1::Unit unit);
// Where a chart puts a value. Factors go by their logarithms, which add up.
double OnAxis(v1::Unit unit, double value);

// Returns the output's class or number. A binary classifier's output is named by its second class.
std::string OutputName(const v1::Model& model, int output);

// The line above a chart, such as "Log-odds of late: + is toward late, and - toward repaid".
// Reasons count toward their `outcome`, whichever class that is.
std::string SignNote(const v1::Model& model, v1::Unit unit, int output, const Terminal& terminal,
                     std::optional<std::string_view> outcome = std::nullopt);

class Printer : public Writer {
 public:
  Printer(const Report& report, Append append) : report_(report), append_(std::move(append)) {}

  absl::Status Write(const Answers& answers) final;

 protected:
  virtual void PrintHeader(std::string& /*out*/) const {}
  virtual void Print(const Answer& answer, std::string& out) const = 0;

  // Returns words such as " (id=7, branch=Leeds)", or none if no column is kept.
  std::string KeptWords(const Answer& answer) const;

  const Report& report_;

 private:
  const Append append_;
  bool started_ = false;
};

std::unique_ptr<Writer> MakeJsonLinesPrinter(const Report& report, Writer::Append append);
std::unique_ptr<Writer> MakePredictionTablePrinter(const Report& report, Writer::Append append);
// Draws each row's `top` largest contributions as a waterfall, or lists its reasons.
std::unique_ptr<Writer> MakeChartPrinter(const Report& report, Writer::Append append, int top,
                                         Terminal terminal);

// `embedded` means that the server is in this process, so that names and versions are left out.
std::string DescribeModel(const v1::GetModelResponse& described, bool embedded);
// A line for each version, as a table or as JSON Lines.
std::string ListVersions(const v1::ListModelsResponse& listed, bool as_json);

// Lists at most `most` categories, as in `"Male", "Female" and 3 more`.
std::string FirstCategories(const v1::Vocabulary& vocabulary, size_t most);

}  // namespace understory::cli
