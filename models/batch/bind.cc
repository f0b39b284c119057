#include "models/batch/bind.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "absl/strings/str_join.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/column_writer.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

using google::protobuf::Value;

constexpr uint32_t kNowhere = std::numeric_limits<uint32_t>::max();

absl::Status ViewSources(const Schema& schema, const v1::Batch& batch, int64_t first_row,
                         Rows& rows) {
  for (const v1::Column& column : batch.columns()) {
    const absl::StatusOr<Cells> cells = ViewColumn(column, rows.count, first_row);
    if (!cells.ok()) {
      return At(
          cells.status(), "column ",
          column.name().empty() ? absl::StrCat(rows.sources.size() + 1) : Quote(column.name()));
    }
    rows.sources.push_back(*cells);
  }
  for (int i = 0; i < batch.blocks_size(); ++i) {
    ASSIGN_OR_RETURN(const Cells cells,
                     At(ViewBlock(batch.blocks(i), rows.count, first_row, schema.absent_is_zero()),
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

absl::Status PlaceByPosition(const Schema& schema, Rows& rows) {
  int64_t width = 0;
  for (const Cells& cells : rows.sources) width += cells.width;
  if (width != schema.size()) {
    return Invalid("the rows have ", Count(width, "column"), " but the model takes ", schema.size(),
                   "; without names on both sides, columns match by position");
  }
  rows.places.reserve(width);
  for (uint32_t source = 0; source < rows.sources.size(); ++source) {
    for (uint32_t i = 0; i < rows.sources[source].width; ++i) rows.places.push_back({source, i});
  }
  return absl::OkStatus();
}

absl::Status CheckAllPlaced(const Schema& schema, const Rows& rows) {
  std::vector<std::string> names;
  int64_t count = 0;
  for (uint32_t i = 0; i < schema.size(); ++i) {
    if (rows.places[i].source == kNowhere && ++count <= 5) {
      names.push_back(Quote(schema.columns()[i].name));
    }
  }
  if (count == 0) return absl::OkStatus();
  return Invalid("the rows lack ", Count(count, "column"),
                 " that the model needs: ", absl::StrJoin(names, ", "), count > 5 ? ", ..." : "");
}

absl::Status PlaceByName(const Schema& schema, const v1::Batch& batch, Rows& rows) {
  rows.places.assign(schema.size(), {kNowhere, 0});
  const auto place = [&](std::string_view name, Place where) {
    const std::optional<uint32_t> column = schema.Find(name);
    if (!column) return absl::OkStatus();
    if (rows.places[*column].source != kNowhere) {
      return Invalid("column ", Quote(name), " appears twice");
    }
    rows.places[*column] = where;
    return absl::OkStatus();
  };
  uint32_t source = 0;
  for (const v1::Column& column : batch.columns())
    RETURN_IF_ERROR(place(column.name(), {source++, 0}));
  for (const v1::Block& block : batch.blocks()) {
    if (static_cast<uint32_t>(block.names_size()) != block.width()) {
      return Invalid("block ", source - batch.columns_size() + 1, " has ",
                     Count(block.width(), "column"), " but ", Count(block.names_size(), "name"),
                     "; name all of a batch's columns, or none");
    }
    for (uint32_t i = 0; i < block.width(); ++i)
      RETURN_IF_ERROR(place(block.names(i), {source, i}));
    ++source;
  }
  return CheckAllPlaced(schema, rows);
}

// Rewrites a column whose layout the kernels do not read for its kind.
absl::Status Convert(const Column& column, int64_t first_row, Place& place, Rows& rows) {
  const Cells cells = rows.sources[place.source];
  const bool is_text = cells.layout == Layout::kText;
  if (is_text == column.takes_text()) return absl::OkStatus();
  if (cells.codes && column.kind == Column::Kind::kCategory) return absl::OkStatus();
  if (cells.codes && column.kind == Column::Kind::kHashed) {
    return Invalid("column ", Quote(column.name), ": CatBoost has no codes; send the categories");
  }
  ColumnWriter writer(column);
  for (int64_t row = 0; row < rows.count; ++row) {
    const Bytes text = is_text ? ReadText(cells, row) : Bytes{};
    RETURN_IF_ERROR(AtCell(is_text ? writer.AddText({text.data, text.size})
                                   : writer.AddNumber(ReadNumber(cells, row, place.position)),
                           first_row + row, column.name));
  }
  place = std::move(writer).MoveInto(rows);
  return absl::OkStatus();
}

absl::Status AddValue(const Column& column, const Value& value, ColumnWriter& writer) {
  switch (value.kind_case()) {
    case Value::kNullValue:
      return writer.AddNumber({});
    case Value::kBoolValue:
      if (column.takes_text()) {
        return Invalid(value.bool_value() ? "true" : "false",
                       " is a boolean, but the column's categories are text; send it as text");
      }
      return writer.AddNumber(FromInteger(value.bool_value()));
    case Value::kNumberValue:
      if (column.kind != Column::Kind::kNumber && column.kind != Column::Kind::kCode &&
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

absl::StatusOr<Rows> Bind(const Schema& schema, const v1::Batch& batch, int64_t first_row) {
  if (batch.rows() > kMaxBatchRows) {
    return Invalid("the batch has ", batch.rows(), " rows, and the limit is ", kMaxBatchRows,
                   "; stream it in several");
  }
  Rows rows;
  rows.count = batch.rows();
  if (rows.count == 0) {
    const auto filled = [](const v1::Column& column) {
      return !column.numbers().values().empty() || !column.text().values().empty() ||
             !column.text().indices().empty();
    };
    const auto filled_block = [](const v1::Block& block) {
      return !block.dense().values().empty() || block.sparse().offsets().size() > 4;
    };
    if (std::ranges::any_of(batch.columns(), filled) ||
        std::ranges::any_of(batch.blocks(), filled_block)) {
      return Invalid("the batch holds cells but says it has 0 rows; set rows");
    }
    return rows;
  }
  RETURN_IF_ERROR(ViewSources(schema, batch, first_row, rows));
  RETURN_IF_ERROR(schema.positional() || !HasNames(batch) ? PlaceByPosition(schema, rows)
                                                          : PlaceByName(schema, batch, rows));
  for (uint32_t i = 0; i < schema.size(); ++i) {
    RETURN_IF_ERROR(Convert(schema.columns()[i], first_row, rows.places[i], rows));
  }
  return rows;
}

absl::StatusOr<Rows> Bind(const Schema& schema, const Records& records, int64_t first_row) {
  Rows rows;
  rows.count = records.size();
  std::vector<ColumnWriter> writers(schema.columns().begin(), schema.columns().end());
  std::vector<const Value*> values(schema.size());
  for (int row = 0; row < records.size(); ++row) {
    std::ranges::fill(values, nullptr);
    for (const auto& [name, value] : records[row].fields()) {
      const std::optional<uint32_t> column = schema.Find(name);
      if (!column) continue;
      if (values[*column] != nullptr)
        return AtCell(Invalid("it appears twice"), first_row + row, name);
      values[*column] = &value;
    }
    for (uint32_t i = 0; i < schema.size(); ++i) {
      const Column& column = schema.columns()[i];
      RETURN_IF_ERROR(AtCell(
          values[i] == nullptr ? Invalid("the record lacks this column; send null if it is missing")
                               : AddValue(column, *values[i], writers[i]),
          first_row + row, column.name));
    }
  }
  for (ColumnWriter& writer : writers) rows.places.push_back(std::move(writer).MoveInto(rows));
  return rows;
}

}  // namespace understory
