// Writes the kept columns and then those of the answers, as CSV or as Parquet.
#include <cmath>

#include "client/cli/answer_columns.h"
#include "client/columns/arrow_library.h"
#include "client/files/data_text.h"
#include "models/base/status.h"

namespace understory::cli {
namespace {

// Escapes each entry once, however many rows have it.
void EscapeForCsv(TextCells& cells, LineEnds line_ends) {
  TextCells escaped{.indices = std::move(cells.indices)};
  for (size_t i = 0; i < cells.kinds.size(); ++i) {
    escaped.Add({TextCell::kText, CsvCell(cells.Entry(i).text, line_ends)});
  }
  cells = std::move(escaped);
}

void AppendCell(const TextCells& cells, int64_t row, std::string& out) {
  out += cells.At(row).text;
}

template <typename Number>
void AppendCell(const std::vector<Number>& numbers, int64_t row, std::string& out) {
  if constexpr (std::is_integral_v<Number>) {
    absl::StrAppend(&out, numbers[row]);
  } else if (!std::isnan(numbers[row])) {
    AppendNumber(numbers[row], out);
  }
}

class CsvWriter final : public Writer {
 public:
  CsvWriter(const Report& report, Append append) : layout_(report), append_(std::move(append)) {
    const std::vector<std::string> names = layout_.Names();
    for (const std::string& name : KeptNames(report, names)) out_ += CsvCell(name) + ",";
    for (const std::string& name : names) out_ += CsvCell(name) + ",";
    out_.back() = '\n';
  }

  absl::Status Write(const Answers& answers) override {
    ASSIGN_OR_RETURN(std::vector<TextCells> kept, KeptTexts(answers));
    std::vector<PlainColumn> columns = layout_.Of(answers);
    for (TextCells& cells : kept) EscapeForCsv(cells, LineEnds::kKeep);
    for (PlainColumn& column : columns) {
      if (auto* cells = std::get_if<TextCells>(&column.cells)) {
        EscapeForCsv(*cells, LineEnds::kEscape);
      }
    }
    for (int64_t row = 0; row < answers.count; ++row) {
      for (const TextCells& cells : kept) (out_ += cells.At(row).text) += ',';
      for (const PlainColumn& column : columns) {
        std::visit([&](const auto& cells) { AppendCell(cells, row, out_); }, column.cells);
        out_ += ',';
      }
      out_.back() = '\n';
    }
    const absl::Status status = append_(out_);
    out_.clear();
    return status;
  }

 private:
  AnswerColumns layout_;
  const Append append_;
  std::string out_;
};

class ParquetWriter final : public Writer {
 public:
  ParquetWriter(const Report& report, const ArrowLibrary& arrow, Append append) : layout_(report) {
    ParquetOutput::Options options{KeptNames(report, layout_.Names()), {}, std::move(append)};
    // As well as in the columns, so that a file of no rows has them too.
    const v1::ModelVersion id = report.recorded.value_or(report.model.id());
    options.metadata = {{"understory.model_name", id.name()},
                        {"understory.model_version", absl::StrCat(id.version())},
                        {"understory.model_sha256", id.sha256()}};
    if (report.explains) {
      options.metadata["understory.unit"] = NameOf(report.unit);
      options.metadata["understory.rescaled"] = report.rescaled ? "true" : "false";
    }
    file_ = arrow.create(std::move(options));
  }

  absl::Status Write(const Answers& answers) override {
    return file_->Write({answers.count, answers.kept, layout_.Of(answers)});
  }

  absl::Status Finish() override { return file_->Finish(); }

 private:
  AnswerColumns layout_;
  std::unique_ptr<ParquetOutput> file_;
};

}  // namespace

std::unique_ptr<Writer> MakeCsvWriter(const Report& report, Writer::Append append) {
  return std::make_unique<CsvWriter>(report, std::move(append));
}

absl::StatusOr<std::unique_ptr<Writer>> MakeParquetWriter(const Report& report,
                                                          Writer::Append append) {
  ASSIGN_OR_RETURN(const ArrowLibrary* arrow, LoadArrow());
  return std::make_unique<ParquetWriter>(report, *arrow, std::move(append));
}

}  // namespace understory::cli
