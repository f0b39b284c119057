// Prints one line of CSV for each row.
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/printer.h"
#include "client/files/data_text.h"

namespace understory::cli {
namespace {

class CsvPrinter final : public Printer {
 public:
  explicit CsvPrinter(const Report& report) : report_(report) {
    for (const std::string& name : report.model.classes()) classes_.push_back(CsvCell(name));
    const uint32_t outputs = report.model.outputs();
    if (report.numbered) headings_.emplace_back("row");
    if (!classes_.empty()) headings_.emplace_back("predicted_class");
    if (report.model.has_points()) headings_.emplace_back("score");
    for (const std::string_view name : {"prediction", "margin", "baseline"}) {
      for (uint32_t i = 0; i < outputs && (report.explains || name != "baseline"); ++i) {
        AddHeading(name, i);
      }
    }
    for (uint32_t i = 0; i < outputs && report.reasons == 0; ++i) {
      for (const std::string& name : report.names) AddHeading("contribution:" + name, i);
    }
    for (const uint32_t output : report.pair_outputs) AddPairHeadings(output);
    if (report.reasons > 0) AddReasonHeadings();
    if (report.has_problems) headings_.emplace_back("problems");
  }

  void PrintHeader(std::string& out) const override {
    absl::StrAppend(&out, absl::StrJoin(headings_, ","), "\n");
  }

  void Print(const Answer& answer, std::string& out) const override {
    if (report_.numbered) absl::StrAppend(&out, answer.row + 1, ",");
    if (answer.rejected()) {
      out.append(headings_.size() - (report_.numbered ? 2 : 1), ',');
    } else {
      if (!classes_.empty()) absl::StrAppend(&out, classes_[answer.predicted_class], ",");
      for (const auto values : {answer.score, answer.prediction, answer.margin, answer.baseline}) {
        Add(values, out);
      }
      Add(answer.contributions, out);
      report_.top_pairs > 0 ? AddPairs(answer, out) : AddMatrices(answer, out);
      if (answer.reasons != nullptr) AddReasons(*answer.reasons, out);
    }
    if (report_.has_problems) absl::StrAppend(&out, CsvCell(ProblemsText(answer.problems)), ",");
    out.back() = '\n';
  }

 private:
  template <typename T>
  static void Add(std::span<const T> values, std::string& out) {
    for (const T value : values) {
      AppendNumber(value, out);
      out += ',';
    }
  }

  void AddHeading(std::string_view name, uint32_t output) {
    headings_.push_back(CsvCell(
        report_.model.outputs() == 1 ? std::string(name) : absl::StrCat(name, "[", output, "]")));
  }

  // A matrix is symmetric, so only its diagonal and what lies above are given.
  void AddPairHeadings(uint32_t output) {
    for (int64_t rank = 1; rank <= report_.top_pairs; ++rank) {
      for (const char* part : {"first", "second", "value"}) {
        AddHeading(absl::StrCat("pair", rank, ":", part), output);
      }
    }
    for (size_t i = 0; i < report_.names.size() && report_.top_pairs == 0; ++i) {
      for (size_t j = i; j < report_.names.size(); ++j) {
        AddHeading(absl::StrCat("interaction:", report_.names[i], ":", report_.names[j]), output);
      }
    }
  }

  void AddReasonHeadings() {
    headings_.emplace_back("outcome");
    for (int64_t rank = 1; rank <= report_.reasons; ++rank) {
      for (const char* part : {"name", "values", "contribution", "code", "text"}) {
        headings_.push_back(absl::StrCat("reason", rank, ":", part));
      }
    }
    headings_.emplace_back("withheld");
  }

  void AddMatrices(const Answer& answer, std::string& out) const {
    const size_t width = report_.names.size();
    for (size_t line = 0; line * width < answer.interactions.size(); ++line) {
      Add(answer.interactions.subspan(line * width, width).subspan(line % width), out);
    }
  }

  void AddPairs(const Answer& answer, std::string& out) const {
    auto pair = answer.pairs.begin();
    for (const uint32_t output : report_.pair_outputs) {
      int64_t left = report_.top_pairs;
      for (; pair != answer.pairs.end() && pair->output == output; ++pair, --left) {
        absl::StrAppend(&out, CsvCell(report_.names[pair->first]), ",",
                        CsvCell(report_.names[pair->second]), ",");
        Add<float>({&pair->value, 1}, out);
      }
      out.append(3 * left, ',');
    }
  }

  void AddReasons(const v1::Reasons& reasons, std::string& out) const {
    absl::StrAppend(&out, CsvCell(reasons.outcome()), ",");
    for (const v1::Reason& reason : reasons.reasons()) {
      absl::StrAppend(&out, CsvCell(reason.name()), ",", CsvCell(ValuesText(reason)), ",");
      AppendNumber(static_cast<float>(reason.contribution()), out);
      absl::StrAppend(&out, ",", CsvCell(reason.code()), ",", CsvCell(reason.text()), ",");
    }
    out.append(5 * (report_.reasons - reasons.reasons_size()), ',');
    absl::StrAppend(&out, CsvCell(absl::StrJoin(reasons.withheld(), "; ")), ",");
  }

  const Report& report_;
  std::vector<std::string> classes_;
  std::vector<std::string> headings_;
};

}  // namespace

std::unique_ptr<Printer> MakeCsvPrinter(const Report& report) {
  return std::make_unique<CsvPrinter>(report);
}

}  // namespace understory::cli
