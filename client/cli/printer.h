// Turns answers into text, one row at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "understory/v1/models.pb.h"

namespace understory::cli {

struct Answer {
  int64_t row = 0;  // From 0.
  std::span<const double> margin;
  std::span<const double> prediction;
  int predicted_class = -1;  // -1 unless the model is a classifier.
  // Explanations only.
  std::span<const double> baseline;
  std::span<const float> contributions;       // [output][column]
  std::function<std::string(int)> cell_text;  // What was sent in a column; for charts alone.
};

// Printers keep a reference to their model.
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

std::unique_ptr<Printer> MakeJsonLinesPrinter(const v1::Model& model);
std::unique_ptr<Printer> MakeCsvPrinter(const v1::Model& model, bool explains);
std::unique_ptr<Printer> MakePredictionTablePrinter(const v1::Model& model);
// Draws the `top` largest contributions of each row as bars.
std::unique_ptr<Printer> MakeChartPrinter(const v1::Model& model, int top, Terminal terminal);

// The text of `understory describe`.
std::string DescribeModel(const v1::Model& model, bool embedded);

}  // namespace understory::cli
