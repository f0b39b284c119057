#include "models/batch/bind.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_join.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/column_writer.h"
#include "models/batch/extras.h"
#include "models/batch/row_error.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

using google::protobuf::Value;

constexpr uint32_t kUnplaced = UINT32_MAX;

// A small request must not be able to ask for a great deal of memory or time.
constexpr int64_t kMaxConvertedBytes = 1 << 29;  // Eight for each cell, plus its text.
constexpr size_t kMaxUnreadableCells = 1 << 16;
constexpr int64_t kNoteBytes = 400;  // For an entry in Rows::unreadable.

// A string that grows may take twice its size.
absl::Status Claim(const BindOptions& options, int64_t bytes) {
  return options.claim ? options.claim(2 * bytes) : absl::OkStatus();
}

absl::Status ViewSources(const Schema& schema, const v1::Batch& batch, const BindOptions& options,
                         Rows& rows) {
  const int64_t first_row = options.first_row;
  for (const v1::Column& column : batch.columns()) {
    const absl::StatusOr<Cells> cells =
        IsLent(column.numbers(), options.loan)
            ? options.loan->Find(column.numbers().values(), rows.count, 1)
            : ViewColumn(column, rows.count, first_row);
    if (!cells.ok()) {
      if (column.name().empty()) return At(cells.status(), "column ", rows.sources.size() + 1);
      return AboutColumn(At(cells.status(), "column ", Quote(column.name())), column.name(),
                         ErrorKind::kUnreadable);
    }
    rows.sources.push_back(*cells);
  }
  for (int i = 0; i < batch.blocks_size(); ++i) {
    const v1::Block& block = batch.blocks(i);
    ASSIGN_OR_RETURN(const Cells cells,
                     At(IsLent(block.dense(), options.loan)
                            ? options.loan->Find(block.dense().values(), rows.count, block.width())
                            : ViewBlock(block, rows.count, first_row, schema.absent_is_zero()),
                        "block ", i + 1));
    rows.sources.push_back(cells);
  }
  return absl::OkStatus();
}

bool HasNames(const v1::Batch& batch) {
  return std::ranges::any_of(batch.columns(),
                             [](auto& column) { return !column.name().empty(); }) ||
         std::ranges::any_of(batch.blocks(), [](auto& block) { return !block.names().empty(); });
}

// A model without names of its own is described with f0, f1 and so on, and a caller may use those.
bool MatchesByName(const Schema& schema, const v1::Batch& batch) {
  if (!schema.positional()) return HasNames(batch);
  const auto is_known = [&](const std::string& name) { return schema.Find(name).has_value(); };
  int64_t known = std::ranges::count_if(batch.columns(), is_known, &v1::Column::name);
  for (const v1::Block& block : batch.blocks()) {
    known += std::ranges::count_if(block.names(), is_known);
  }
  return known >= schema.size();
}

absl::Status PlaceByPosition(const Schema& schema, Rows& rows) {
  int64_t width = 0;
  for (const Cells& cells : rows.sources) width += cells.width;
  if (width != schema.size()) {
    return Invalid("the rows have ", Count(width, "column"), " but the model takes ", schema.size(),
                   "; without names on both sides, columns match by position");
  }
  for (uint32_t source = 0, column = 0; source < rows.sources.size(); ++source) {
    if (rows.sources[source].width > 0) rows.runs.push_back({column, {source}});
    column += rows.sources[source].width;
  }
  return absl::OkStatus();
}

absl::Status CheckAllPlaced(const Schema& schema, const Rows& rows) {
  std::vector<std::string> names;
  std::string_view first;
  int64_t count = 0;
  for (uint32_t i = 0; i < schema.size(); ++i) {
    if (rows.runs[i].place.source != kUnplaced) continue;
    if (count == 0) first = schema.columns()[i].name;
    if (++count <= 5) names.push_back(Quote(schema.columns()[i].name));
  }
  if (count == 0) return absl::OkStatus();
  return AboutColumn(Invalid("the rows lack ", Count(count, "column"), " that the model needs: ",
                             absl::StrJoin(names, ", "), count > 5 ? ", ..." : ""),
                     first, ErrorKind::kAbsent);
}

absl::Status PlaceByName(const Schema& schema, const v1::Batch& batch, Rows& rows) {
  rows.runs.assign(schema.size(), {.place = {kUnplaced}});
  const auto place = [&](std::string_view name, Place where) {
    const std::optional<uint32_t> column = schema.Find(name);
    if (!column) return absl::OkStatus();
    if (rows.runs[*column].place.source != kUnplaced) {
      return AboutColumn(Invalid("column ", Quote(name), " appears twice"), name,
                         ErrorKind::kRepeated);
    }
    rows.runs[*column] = {*column, where};
    return absl::OkStatus();
  };
  uint32_t source = 0;
  for (const v1::Column& column : batch.columns()) {
    RETURN_IF_ERROR(place(column.name(), {source++, 0}));
  }
  for (const v1::Block& block : batch.blocks()) {
    if (static_cast<uint32_t>(block.names_size()) != block.width()) {
      return Invalid("block ", source - batch.columns_size() + 1, " has ",
                     Count(block.width(), "column"), " but ", Count(block.names_size(), "name"),
                     "; name all of a batch's columns, or none");
    }
    for (uint32_t i = 0; i < block.width(); ++i) {
      RETURN_IF_ERROR(place(block.names(i), {source, i}));
    }
    ++source;
  }
  return CheckAllPlaced(schema, rows);
}

// If a cell could not be added, returns the error or, with keep_going, notes it as unreadable.
absl::Status HandleCell(const absl::Status& added, const Schema& schema, Rows::Cell cell,
                        const BindOptions& options, ColumnWriter& writer, Rows& rows) {
  if (added.ok()) return added;
  absl::Status error =
      AtCell(added, options.first_row + cell.first, schema.columns()[cell.second].name);
  if (!options.keep_going) return error;
  if (rows.unreadable.size() == kMaxUnreadableCells) {
    return At(error, "the request has more than ", kMaxUnreadableCells, " unreadable cells");
  }
  if (rows.unreadable.size() % 64 == 0) RETURN_IF_ERROR(Claim(options, 32 * kNoteBytes));
  rows.unreadable[cell] = added.message();
  writer.AddMissing();
  return absl::OkStatus();
}

// Converts the column between text and numbers, unless the kernels can read it as it was sent.
absl::Status Convert(const Schema& schema, uint32_t index, const BindOptions& options,
                     int64_t& converted_bytes, Rows& rows) {
  const Column& column = schema.columns()[index];
  const Place place = rows.place(index);
  const Cells cells = rows.sources[place.source];
  const bool is_text = cells.layout == Layout::kText;
  if (rows.moved.contains(index)) return absl::OkStatus();
  if (is_text == column.takes_text() && !column.hashes_integers() && column.cleaning == nullptr) {
    return absl::OkStatus();
  }
  if (cells.codes && column.kind == Column::Kind::kCategory) return absl::OkStatus();
  if (cells.codes && column.kind == Column::Kind::kHashed) {
    return AboutColumn(
        Invalid("column ", Quote(column.name), ": CatBoost has no codes; send the categories"),
        column.name, ErrorKind::kUnreadable);
  }
  int64_t bytes = 8 * rows.count;
  for (int64_t row = 0; is_text && row < rows.count; ++row) bytes += ReadText(cells, row).size;
  converted_bytes += bytes;
  if (converted_bytes > kMaxConvertedBytes) {
    return Invalid(
        "more than 512 MiB of cells need converting between text and numbers; send fewer rows");
  }
  RETURN_IF_ERROR(Claim(options, bytes));
  ColumnWriter writer(schema, index, rows);
  for (int64_t row = 0; row < rows.count; ++row) {
    const Bytes text = is_text ? ReadText(cells, row) : Bytes{};
    RETURN_IF_ERROR(HandleCell(is_text ? writer.AddText({text.data, text.size})
                                       : writer.AddNumber(ReadNumber(cells, row, place.position)),
                               schema, {row, index}, options, writer, rows));
  }
  rows.moved[index] = std::move(writer).Finish();
  return absl::OkStatus();
}

bool HoldsCells(const v1::Batch& batch) {
  return std::ranges::any_of(batch.columns(),
                             [](const v1::Column& column) {
                               return !column.numbers().values().empty() ||
                                      !column.text().values().empty() ||
                                      !column.text().indices().empty();
                             }) ||
         std::ranges::any_of(batch.blocks(), [](const v1::Block& block) {
           return !block.dense().values().empty() || block.sparse().offsets().size() > 4;
         });
}

absl::Status AddValue(const Column& column, const Value& value, ColumnWriter& writer) {
  switch (value.kind_case()) {
    case Value::kNullValue:
      return writer.AddNumber({});
    case Value::kBoolValue:
      if (column.takes_text() &&
          (column.kind != Column::Kind::kHashed || column.type == ValueType::kText)) {
        return Invalid(value.bool_value() ? "true" : "false",
                       " is a boolean, but the column's categories are text; send it as text");
      }
      return writer.AddNumber(FromInteger(value.bool_value()));
    case Value::kNumberValue:
      if ((column.kind == Column::Kind::kCategory || column.kind == Column::Kind::kHashed) &&
          std::abs(value.number_value()) >= 0x1p53) {
        return Invalid(FormatNumber(value.number_value()),
                       " is too large to be exact as a JSON number; send it as text");
      }
      return writer.AddNumber(FromReal(value.number_value()));
    case Value::kStringValue:
      RETURN_IF_ERROR(CheckTextSize(value.string_value().size()));
      return writer.AddText(value.string_value());
    default:
      return Invalid("a cell must be a number, text, a boolean or null, not a list or an object");
  }
}

}  // namespace

absl::StatusOr<Rows> Bind(const Schema& schema, const v1::Batch& batch,
                          const BindOptions& options) {
  if (batch.rows() > kMaxBatchRows) {
    return Invalid("the batch has ", batch.rows(), " rows, and the limit is ", kMaxBatchRows,
                   "; stream it in several");
  }
  Rows rows;
  rows.count = batch.rows();
  if (rows.count == 0 && HoldsCells(batch)) {
    return Invalid("the batch holds cells but says it has 0 rows; set rows");
  }
  if (rows.count == 0) return rows;
  RETURN_IF_ERROR(ViewSources(schema, batch, options, rows));
  RETURN_IF_ERROR(MatchesByName(schema, batch) ? PlaceByName(schema, batch, rows)
                                               : PlaceByPosition(schema, rows));
  // Only text, or a column that takes text, can need converting.
  int64_t converted_bytes = 0;
  for (const Rows::Run& run : rows.runs) {
    if (rows.sources[run.place.source].layout != Layout::kText) continue;
    RETURN_IF_ERROR(Convert(schema, run.first_column, options, converted_bytes, rows));
  }
  for (const uint32_t column : schema.text_columns()) {
    RETURN_IF_ERROR(Convert(schema, column, options, converted_bytes, rows));
  }
  ASSIGN_OR_RETURN(rows.extras,
                   ViewExtras(batch, options.outputs, options.first_row, options.loan));
  rows.is_lent = options.loan != nullptr;
  return rows;
}

absl::StatusOr<Rows> Bind(const Schema& schema, const Records& records,
                          const BindOptions& options) {
  Rows rows;
  rows.count = records.size();
  RETURN_IF_ERROR(Claim(options, 8 * rows.count * schema.size()));
  std::vector<ColumnWriter> writers;
  writers.reserve(schema.size());
  for (uint32_t i = 0; i < schema.size(); ++i) writers.emplace_back(schema, i, rows);
  std::vector<const Value*> values(schema.size());
  for (int row = 0; row < records.size(); ++row) {
    std::ranges::fill(values, nullptr);
    for (const auto& [name, value] : records[row].fields()) {
      const std::optional<uint32_t> column = schema.Find(name);
      if (column && std::exchange(values[*column], &value) != nullptr) {
        return AtCell(Invalid("it appears twice"), options.first_row + row, name,
                      ErrorKind::kRepeated);
      }
    }
    for (uint32_t i = 0; i < schema.size(); ++i) {
      RETURN_IF_ERROR(HandleCell(values[i] == nullptr
                                     ? AbsentFromRecord(schema.columns()[i].name)
                                     : AddValue(schema.columns()[i], *values[i], writers[i]),
                                 schema, {row, i}, options, writers[i], rows));
    }
  }
  for (uint32_t i = 0; i < schema.size(); ++i) {
    rows.runs.push_back({i, std::move(writers[i]).Finish()});
  }
  return rows;
}

}  // namespace understory
