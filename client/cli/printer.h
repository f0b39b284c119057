// Turns answers into text, one row at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "understory/v1/models.pb.h"

namespace understory::cli {

// What is the same for all rows.
struct Report {
  const v1::Model& model;
  std::vector<uint32_t> columns;  // Those that contributions are over; none for predictions.
  bool explains = false;
  bool sparse = false;
  bool numbered = false;      // The rows are a sample, so each must say which it is.
  bool has_problems = false;  // Rows can be flagged or rejected.
};

struct Answer {
  // A rejected row has one problem, and no answers.
  bool rejected() const { return !problems.empty() && !problems[0]->error().empty(); }

  int64_t row = 0;  // In the files, from 0.
  bool is_first = false;
  std::vector<const v1::RowProblem*> problems;
  std::span<const double> margin;
  std::span<const double> prediction;
  int predicted_class = -1;  // -1 unless the model is a classifier.
  // Explanations only.
  std::span<const double> baseline;
  std::span<const float> contributions;       // [output][column]
  std::function<std::string(int)> cell_text;  // What was sent in a column; for charts alone.
};

// Such as "age: out of range; race: unseen", or a rejected row's column and error.
std::string ProblemsText(const Answer& answer);

// Printers keep a reference to their report.
class Printer {
 public:
  virtual ~Printer() = default;
  virtual void PrintHeader(std::string& /*out*/) const {}
  virtual void Print(const Answer& answer, std::string& out) const = 0;
};

struct Terminal {
  // What standard output can show.
  static Terminal OfStandardOutput();

  int width = 100;
  bool colour = false;
};

std::unique_ptr<Printer> MakeJsonLinesPrinter(const Report& report);
std::unique_ptr<Printer> MakeCsvPrinter(const Report& report);
std::unique_ptr<Printer> MakePredictionTablePrinter(const Report& report);
// Draws the `top` largest contributions of each row as bars.
std::unique_ptr<Printer> MakeChartPrinter(const Report& report, int top, Terminal terminal);

// The text of `understory describe`.
std::string DescribeModel(const v1::Model& model, bool embedded);

}  // namespace understory::cli
