// Implements `understory transform`, which prints rows' features or, with --decode, their columns.
#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "client/cli/input.h"
#include "client/cli/printer.h"
#include "client/cli/resumable_stream.h"
#include "client/cli/run.h"
#include "client/cli/verbs.h"
#include "client/files/data_text.h"
#include "models/base/status.h"
#include "models/batch/wire.h"

namespace understory::cli {
namespace {

constexpr int kCellWidth = 10;

// One field of the printed rows, and where the current reply holds its cells.
struct PrintedField {
  std::string name;
  std::string key;       // The name, escaped for CSV or JSON.
  bool is_text = false;  // If false, text other than #na# spells a number or a boolean.
  int width = 0;
  Cells cells;
  uint32_t position = 0;
};

std::vector<std::string> FeaturesOf(const v1::Model& model) {
  std::vector<std::string> names(model.features().begin(), model.features().end());
  for (int i = 0; model.features().empty() && i < model.columns_size(); ++i) {
    names.push_back(model.columns(i).name());
  }
  return names;
}

// Returns a description of the model whose columns are those that the files must have.
v1::Model TableOf(const Command& command, const v1::Model& model) {
  v1::Model table = model;
  if (command.targets) *table.add_columns() = model.label();
  if (!command.decode) return table;
  std::vector<std::string> names = FeaturesOf(model);
  if (command.targets) names.push_back(model.label().name());
  table.clear_columns();
  for (const std::string& name : names) {
    table.add_columns()->set_name(name);
    table.mutable_columns()->rbegin()->set_kind(v1::ColumnInfo::KIND_NUMBER);
  }
  return table;
}

class FeaturePrinter {
 public:
  FeaturePrinter(const Command& command, const v1::Model& model)
      : format_(command.format), has_errors_(command.files.keep_going) {
    if (command.decode) {
      for (const v1::ColumnInfo& column : model.columns()) {
        AddField(column.name(), column.vocabulary());
      }
    } else {
      for (const std::string& name : FeaturesOf(model)) AddField(name, {});
    }
    if (command.targets) {
      AddField(model.label().name(),
               command.decode ? model.label().vocabulary() : v1::Vocabulary());
    }
  }

  void PrintHeader(std::string& out) const {
    if (format_ == Format::kJsonl) return;
    for (const PrintedField& field : fields_) {
      format_ == Format::kCsv ? absl::StrAppend(&out, field.key, ",")
                              : Align(field.name, field.width, out);
    }
    if (format_ == Format::kCsv && has_errors_) out += "problems,";
    out.back() = '\n';
  }

  absl::Status Print(const v1::TransformResponse& reply, std::string& out) {
    const int64_t rows = reply.rows().count();
    if (rows == 0) return absl::OkStatus();
    RETURN_IF_ERROR(At(FindCells(reply), "the server's reply does not fit its model"));
    std::map<int64_t, const v1::RowProblem*> errors;
    for (const v1::RowProblem& problem : reply.problems()) {
      if (!problem.error().empty()) errors[problem.row() - reply.rows().first()] = &problem;
    }
    rejected_ += std::ssize(errors);
    for (int64_t row = 0; row < rows; ++row) {
      errors.contains(row) ? PrintError(ProblemsText({errors[row], 1}), out) : PrintRow(row, out);
    }
    return absl::OkStatus();
  }

  int64_t rejected() const { return rejected_; }

 private:
  void AddField(const std::string& name, const v1::Vocabulary& vocabulary) {
    int width = std::max(WidthOf(name), kCellWidth);
    for (const std::string& text : vocabulary.texts()) {
      width = std::max(width, std::min(WidthOf(text), 4 * kCellWidth));
    }
    fields_.push_back({name, format_ == Format::kCsv ? CsvCell(name) : JsonString(name) + ":",
                       !vocabulary.texts().empty(), width});
  }

  static void Align(std::string_view text, int width, std::string& out) {
    out.append(1 + std::max(0, width - WidthOf(text)), ' ').append(Printable(text)) += ' ';
  }

  absl::Status FindCells(const v1::TransformResponse& reply) {
    const int64_t rows = reply.rows().count();
    std::map<std::string_view, std::pair<Cells, uint32_t>> found;
    for (const v1::Block* block : {&reply.categories(), &reply.continuous()}) {
      if (block->names().empty()) continue;
      ASSIGN_OR_RETURN(const Cells cells, ViewBlock(*block, rows, 0, false));
      for (int i = 0; i < std::min<int64_t>(block->names_size(), block->width()); ++i) {
        found[block->names(i)] = {cells, i};
      }
    }
    std::vector<const v1::Column*> columns;
    for (const v1::Column& column : reply.decoded().columns()) columns.push_back(&column);
    if (reply.has_targets()) columns.push_back(&reply.targets());
    for (const v1::Column* column : columns) {
      ASSIGN_OR_RETURN(found[column->name()].first, ViewColumn(*column, rows, 0));
    }
    for (PrintedField& field : fields_) {
      if (!found.contains(field.name)) return Invalid("it lacks ", Quote(field.name));
      std::tie(field.cells, field.position) = found[field.name];
    }
    return absl::OkStatus();
  }

  void PrintError(const std::string& error, std::string& out) const {
    if (format_ == Format::kJsonl) {
      return absl::StrAppend(&out, "{\"error\":", JsonString(error), "}\n");
    }
    if (format_ == Format::kTable) return absl::StrAppend(&out, " ", error, "\n");
    absl::StrAppend(&out, std::string(fields_.size(), ','), CsvCell(error), "\n");
  }

  void PrintText(const PrintedField& field, const std::string& text, std::string& out) const {
    if (format_ == Format::kTable) return Align(text, field.width, out);
    out += format_ == Format::kCsv           ? CsvCell(text)
           : text.empty() && !field.is_text  ? "null"
           : field.is_text || text == "#na#" ? JsonString(text)
                                             : text;
  }

  void PrintNumber(const PrintedField& field, double value, std::string& out) const {
    if (format_ == Format::kTable) {
      return Align(std::isnan(value) ? "" : absl::StrFormat("%.7g", value), field.width, out);
    }
    if (format_ == Format::kJsonl) return AppendJsonNumber(value, out);
    if (!std::isnan(value)) AppendNumber(value, out);
  }

  void PrintRow(int64_t row, std::string& out) const {
    if (format_ == Format::kJsonl) out += '{';
    for (const PrintedField& field : fields_) {
      if (format_ == Format::kJsonl) out += field.key;
      if (field.cells.layout == Layout::kText) {
        PrintText(field, CellText(field.cells, row, 0), out);
      } else {
        PrintNumber(field, ReadNumber(field.cells, row, field.position).real, out);
      }
      if (format_ != Format::kTable) out += ',';
    }
    if (format_ == Format::kCsv && has_errors_) out += ',';
    out.pop_back();
    out += format_ == Format::kJsonl ? "}\n" : "\n";
  }

  const Format format_;
  const bool has_errors_;
  std::vector<PrintedField> fields_;
  int64_t rejected_ = 0;
};

}  // namespace

absl::Status Transform(const Command& command, const Client& client, const v1::Model& model) {
  if (command.targets && !model.has_label()) {
    return Invalid("there are no targets, since this state was fitted without --label");
  }
  Input input(Input::SourceOf(command), TableOf(command, model));
  FeaturePrinter printer(command, model);
  std::map<std::string, uint64_t> unseen;
  std::string out;
  printer.PrintHeader(out);
  const absl::Status status = ResumableStream<v1::TransformRequest, v1::TransformResponse>::Run(
      command, client, &Client::TransformStream, model,
      [&](v1::TransformRequest& request) {
        request.set_model(PinnedName(model));
        request.set_targets(command.targets);
        request.set_decode(command.decode);
        request.set_keep_going(command.files.keep_going);
        return input.Next(*request.mutable_batch());
      },
      [&](const v1::TransformResponse& reply) {
        for (const v1::ColumnCounts& counts : reply.counts()) {
          if (counts.unseen() > 0) unseen[counts.column()] += counts.unseen();
        }
        RETURN_IF_ERROR(printer.Print(reply, out));
        return Print(std::exchange(out, ""));
      });
  input.NoteUnseen(unseen);
  if (printer.rejected() > 0) Say(absl::StrCat("rejected ", Count(printer.rejected(), "row")));
  RETURN_IF_ERROR(status);
  return Print(out);
}

}  // namespace understory::cli
