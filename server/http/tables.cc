#include "server/http/tables.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/files/row_files.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/builder.h"
#include "models/batch/records.h"
#include "models/batch/row_error.h"
#include "server/http/errors.h"

namespace understory::http {
namespace {

bool IsMissing(const Json* cell) {
  return cell == nullptr || cell->IsNull() || (cell->IsDouble() && std::isnan(cell->GetDouble()));
}

double NumberIn(const Json* cell) {
  return IsMissing(cell) ? kMissing : cell->IsBool() ? cell->IsTrue() : cell->GetDouble();
}

// Gathers each column's cells, as pointers into the document.
class Gatherer {
 public:
  Gatherer(const Schema& schema, ClaimBytes claim) : schema_(schema), claim_(claim) {}

  absl::Status AddList(const Json& row) {
    const std::span<const Json> cells =
        row.IsArray() ? std::span(row.Begin(), row.End()) : std::span(&row, 1);
    if (row.IsObject() || (!row.IsArray() && schema_.size() != 1)) {
      return AtRow(Invalid("each row must be a list of values"), rows_);
    }
    if (columns_.empty()) columns_.resize(cells.size());
    if (cells.size() != columns_.size() || cells.empty()) {
      return AtRow(Invalid("it has ", Count(cells.size(), "value"), ", and needs ",
                           columns_.empty() ? schema_.size() : columns_.size()),
                   rows_);
    }
    for (size_t i = 0; i < cells.size(); ++i) columns_[i].cells.push_back(&cells[i]);
    ++rows_;
    return absl::OkStatus();
  }

  absl::Status AddObject(const Json& object, TableForm form) {
    if (!object.IsObject()) {
      return AtRow(Invalid("each row must be an object, from column to value"), rows_);
    }
    std::optional<int64_t> count;
    for (const auto& [key, value] : object.GetObject()) {
      if (!schema_.positional() && !schema_.Find(TextOf(key))) continue;
      const auto [place, is_new] = places_.try_emplace(TextOf(key), columns_.size());
      if (is_new) columns_.push_back({std::string(TextOf(key))});
      Column& column = columns_[place->second];
      if (std::ssize(column.cells) > rows_) {
        return AtCell(Invalid("it appears twice"), rows_, column.name, ErrorKind::kRepeated);
      }
      RETURN_IF_ERROR(Pad(column, form));
      const bool is_several = value.IsArray() && form == TableForm::kInstances;
      for (const Json& cell :
           is_several ? std::span(value.Begin(), value.End()) : std::span(&value, 1)) {
        column.cells.push_back(&cell);
      }
      const int64_t own = std::ssize(column.cells) - rows_;
      if (own != count.value_or(own)) {
        return AtCell(
            Invalid("it has ", Count(own, "value"), ", and the column before it ", *count), rows_,
            column.name);
      }
      count = own;
    }
    rows_ += count.value_or(1);
    return absl::OkStatus();
  }

  // pandas numbers the columns of a frame that has no names.
  absl::Status Name(const Json& names) {
    if (!names.IsArray()) return Invalid("columns must be a list");
    bool are_positions = true;
    for (const Json& name : names.GetArray()) {
      if (!name.IsString() && !name.IsInt64()) {
        return Invalid("a column's name must be text or a whole number");
      }
      are_positions &= name.IsInt64() && name.GetInt64() == std::ssize(columns_);
      columns_.push_back(
          {name.IsString() ? std::string(TextOf(name)) : absl::StrCat(name.GetInt64())});
    }
    for (Column& column : columns_) column.name.resize(are_positions ? 0 : column.name.size());
    return absl::OkStatus();
  }

  absl::StatusOr<v1::Batch> Finish(TableForm form) {
    v1::Batch batch;
    for (Column& column : columns_) {
      const bool is_used = schema_.positional() || column.name.empty() || schema_.Find(column.name);
      if (!is_used) continue;
      RETURN_IF_ERROR(Pad(column, form));
      RETURN_IF_ERROR(Write(column, batch));
    }
    if (rows_ > 0 && batch.columns().empty()) {
      const std::string& name = schema_.columns()[0].name;
      return AboutColumn(
          Invalid("the rows have none of the model's columns, such as ", Quote(name)), name,
          ErrorKind::kAbsent);
    }
    return rows_ == 0 ? v1::Batch() : batch;
  }

 private:
  struct Column {
    std::string name;
    std::vector<const Json*> cells;  // Null where a record lacks the key.
  };

  absl::Status Pad(Column& column, TableForm form) {
    const int64_t lacking = rows_ - std::ssize(column.cells);
    if (lacking == 0) return absl::OkStatus();
    if (form != TableForm::kRecords) {
      return AtCell(AbsentFromRecord(column.name), column.cells.size(), column.name);
    }
    // The body does not pay for these cells, and a few bytes can make many of them.
    unclaimed_ += 32 * lacking;
    if (unclaimed_ > 64 * kSmallBytes) {
      RETURN_IF_ERROR(claim_(std::exchange(unclaimed_, 0)));
    }
    column.cells.resize(rows_);
    return absl::OkStatus();
  }

  absl::Status Write(const Column& column, v1::Batch& batch) const {
    bool has_text = false;
    for (int64_t row = 0; row < rows_; ++row) {
      const Json* cell = column.cells[row];
      if (cell == nullptr) continue;
      if (cell->IsArray() || cell->IsObject()) {
        const size_t position = &column - columns_.data();
        return AtCell(
            Invalid("a cell must be a number, text, a boolean or null, not a list or an object"),
            row,
            column.name.empty() && position < schema_.size() ? schema_.columns()[position].name
                                                             : column.name);
      }
      has_text |= cell->IsString() || !WideIntegerOf(*cell).empty();
    }
    if (!has_text) {
      std::vector<double> numbers(rows_);
      std::ranges::transform(column.cells, numbers.begin(), NumberIn);
      AddColumn(batch, column.name, numbers);
      return absl::OkStatus();
    }
    v1::Text& text = AddTextColumn(batch, column.name, {});
    for (int32_t row = 0; const Json* cell : column.cells) {
      AppendBytes<int32_t>(IsMissing(cell) ? -1 : row, *text.mutable_indices());
      ++row;
      if (cell != nullptr && cell->IsString()) {
        AppendText(TextOf(*cell), text);
      } else {
        const std::string digits = cell != nullptr ? WideIntegerOf(*cell) : "";
        AppendText(digits.empty() ? ExactText(FromReal(NumberIn(cell))) : digits, text);
      }
    }
    batch.set_rows(rows_);
    return absl::OkStatus();
  }

  const Schema& schema_;
  const ClaimBytes claim_;
  std::vector<Column> columns_;
  absl::flat_hash_map<std::string_view, size_t> places_;
  int64_t rows_ = 0;
  int64_t unclaimed_ = 0;
};

std::string ParameterOf(std::string_view content_type, std::string_view name) {
  for (const std::string_view part : absl::StrSplit(content_type, ';')) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(
        absl::StrReplaceAll(absl::AsciiStrToLower(part), {{" ", ""}, {"\"", ""}}), '=');
    if (pair.first == name) return pair.second;
  }
  return "";
}

// MLflow's CSV has a header and SageMaker's has none. Unset leaves it to the reader, which goes by
// the model's names and refuses what could be either.
absl::StatusOr<std::optional<bool>> HasHeader(std::string_view body, std::string_view content_type,
                                              const ServedModel& model) {
  if (const std::string stated = ParameterOf(content_type, "header"); !stated.empty()) {
    return stated == "present";
  }
  if (!ParameterOf(content_type, "label_size").empty()) return false;
  const std::string_view line = body.substr(0, body.find_first_of("\r\n"));
  const std::string_view first = line.substr(0, line.find(','));
  bool counts_up = true;
  for (int64_t i = 0; const std::string_view cell : absl::StrSplit(line, ',')) {
    counts_up = counts_up && cell == absl::StrCat(i++);
  }
  const Schema& schema = model.scorer().schema();
  if (counts_up && schema.positional() && model.signature().mlflow) return true;
  if (counts_up && schema.positional() && line != first) {
    return Invalid(
        "the first line could be a row, or the header that pandas writes; add header=absent or "
        "header=present to Content-Type");
  }
  if (ParseDouble(first) && !schema.Find(first)) return false;
  return std::nullopt;
}

// The reader's remedies are flags of the command line, of which two have a like here.
absl::Status InHttpTerms(const absl::Status& status) {
  std::string message =
      absl::StrReplaceAll(status.message(), {{"--no-header", "header=absent in Content-Type"},
                                             {"--header", "header=present in Content-Type"},
                                             {"--encoding ", "charset="}});
  if (const size_t flag = message.find(" --"); flag != message.npos) {
    message = message.substr(0, message.rfind("; ", flag));
  }
  return RowError::Of(status).AttachTo({status.code(), message});
}

}  // namespace

std::string MediaTypeOf(std::string_view content_type) {
  return absl::AsciiStrToLower(
      absl::StripAsciiWhitespace(content_type.substr(0, content_type.find(';'))));
}

absl::StatusOr<v1::Batch> BatchOfJson(const Json& json, TableForm form, const Schema& schema,
                                      ClaimBytes claim) {
  Gatherer gatherer(schema, claim);
  if (form == TableForm::kInstances && json.IsObject()) {
    RETURN_IF_ERROR(gatherer.AddObject(json, form));
    return gatherer.Finish(form);
  }
  const Json* rows = form == TableForm::kSplit ? MemberOf(json, "data") : &json;
  if (rows == nullptr || !rows->IsArray()) {
    return Invalid(form == TableForm::kSplit ? "it needs data, a list of rows"
                                             : "it must be a list of rows");
  }
  if (const Json* names = MemberOf(json, "columns")) RETURN_IF_ERROR(gatherer.Name(*names));
  const bool has_objects = form == TableForm::kRecords || (form == TableForm::kInstances &&
                                                           !rows->Empty() && (*rows)[0].IsObject());
  for (const Json& row : rows->GetArray()) {
    RETURN_IF_ERROR(has_objects ? gatherer.AddObject(row, form) : gatherer.AddList(row));
  }
  return gatherer.Finish(form);
}

absl::StatusOr<v1::Batch> BatchOfText(std::string_view body, std::string_view content_type,
                                      const ServedModel& model, ClaimBytes claim) {
  const std::string type = MediaTypeOf(content_type);
  // An empty line is a row too, so that answers stay in step with what was sent.
  FileOptions options{
      .delimiter = ',', .decimal = '.', .spaces = Spaces::kKeep, .keep_empty_rows = true};
  if (type == "text/csv") {
    options.format = RowsFormat::kCsv;
    ASSIGN_OR_RETURN(options.header, HasHeader(body, content_type, model));
  } else if (type == "application/jsonlines" || type == "application/jsonl" ||
             type == "application/x-ndjson") {
    options.format = RowsFormat::kJsonl;
  } else if (type == "text/libsvm" || type == "text/x-libsvm") {
    options.format = RowsFormat::kLibsvm;
  } else {
    return WithHttpStatus(
        415, Invalid("the Content-Type is ", Quote(type),
                     "; send application/json, text/csv, application/jsonlines or text/libsvm"));
  }
  if (const std::string labels = ParameterOf(content_type, "label_size");
      !labels.empty() && labels != "0") {
    return Invalid("the rows must have no labels, and so label_size=0");
  }
  // A cell of one byte becomes eight. The batch may double as it grows, and is then copied.
  const int64_t cells = 1 + std::ranges::count_if(body, [](char c) {
                          return c == ',' || c == ':' || c == '\n' || c == '\r';
                        });
  options.batch_bytes =
      16 * cells + 2 * std::ssize(body) + 8 * int64_t{model.scorer().schema().size()} + 64;
  RETURN_IF_ERROR(claim(2 * options.batch_bytes));
  const std::string charset = ParameterOf(content_type, "charset");
  ASSIGN_OR_RETURN(TextInput input, TextInput::Of(body, charset == "utf-8" ? "" : charset));
  RowFiles rows("the body", std::move(input), model.description(), options);
  v1::Batch batch;
  v1::Batch more;
  absl::StatusOr<bool> has_more = rows.Next(batch);
  if (has_more.value_or(false)) has_more = rows.Next(more);
  if (!has_more.ok()) return InHttpTerms(has_more.status());
  if (*has_more) {
    return absl::ResourceExhaustedError(
        "the body holds too many rows of so few bytes; send fewer at a time");
  }
  return batch.rows() == 0 ? v1::Batch() : batch;
}

}  // namespace understory::http
