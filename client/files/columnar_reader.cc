// Reads rows from Parquet and Arrow files. Their cells have types, so each is sent as it is.
#include <algorithm>
#include <filesystem>
#include <fstream>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "client/columns/arrow_library.h"
#include "client/files/column_names.h"
#include "client/files/row_readers.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/builder.h"
#include "rapidjson/document.h"

namespace understory {
namespace {

using Names = std::vector<std::string>;

absl::StatusOr<std::unique_ptr<ColumnarInput>> OpenWithArrow(const std::string& path) {
  ASSIGN_OR_RETURN(const ArrowLibrary* arrow, LoadArrow());
  return arrow->open(path);
}

// Returns the names of the columns in which pandas saved its index.
Names IndexNames(const ColumnarInput& file) {
  rapidjson::Document pandas;
  pandas.Parse<rapidjson::kParseIterativeFlag>(file.Metadata("pandas").c_str());
  Names names;
  if (!pandas.IsObject() || !pandas.HasMember("index_columns")) return names;
  const rapidjson::Value& columns = pandas["index_columns"];
  for (size_t i = 0; columns.IsArray() && i < columns.Size(); ++i) {
    if (columns[i].IsString()) names.emplace_back(columns[i].GetString());
  }
  return names;
}

std::string PercentDecoded(std::string_view text) {
  std::string plain;
  for (std::string byte; !text.empty();) {
    const bool is_escape =
        text[0] == '%' && text.size() > 2 && absl::HexStringToBytes(text.substr(1, 2), &byte);
    plain += is_escape ? byte[0] : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return plain;
}

// Refuses cells that the server would misread, such as dates that would arrive as plain numbers.
absl::Status CheckType(const PlainColumn& column, const v1::ColumnInfo& info) {
  if (column.is_dates && info.kind() != v1::ColumnInfo::KIND_DATE) {
    return Invalid("it holds dates, but is not a date column; convert it as it was in training");
  }
  if (column.is_zoned && info.clock_time()) {
    return Invalid("it has a time zone, but the model takes times as a clock shows them");
  }
  if (column.is_categorical && info.kind() == v1::ColumnInfo::KIND_CODE) {
    return Invalid("it holds categories, but the model stores only their codes; save the codes ",
                   "that training used, or export the model with sample rows");
  }
  return absl::OkStatus();
}

void SetCells(const TextCells& cells, v1::Column& column) {
  v1::Text& text = *column.mutable_text();
  text.set_values(cells.bytes);
  text.set_offsets(AsBytes(cells.offsets));
  text.set_indices(AsBytes(cells.indices));
}

template <typename Number>
void SetCells(const std::vector<Number>& cells, v1::Column& column) {
  v1::Numbers& numbers = SetNumbers(*column.mutable_numbers(), cells);
  if (std::is_same_v<Number, uint8_t>) numbers.set_type(v1::DATA_TYPE_BOOL);
}

class ColumnarReader final : public RowReader {
 public:
  ColumnarReader(std::unique_ptr<ColumnarInput> file, const v1::Model& model, BatchWriter& writer)
      : file_(std::move(file)),
        model_(model),
        writer_(writer),
        names_(file_->Names()),
        stored_(names_.size()) {}

  absl::Status Start(const std::string& path, const FileOptions& options) {
    AddPartitions(path);
    ASSIGN_OR_RETURN(kept_, MatchKept(names_, options.keep));
    ASSIGN_OR_RETURN(read_, MatchModel());
    const auto stored = [&](std::vector<size_t> positions) {
      std::erase_if(positions, [&](size_t position) { return position >= stored_; });
      return positions;
    };
    return file_->Choose(stored(read_), stored(kept_), options.batch_bytes);
  }

  absl::StatusOr<bool> Fill() override {
    ASSIGN_OR_RETURN(ColumnBatch read, file_->Next());
    FileRows rows;
    auto kept = read.kept.begin();
    for (const size_t position : kept_) {
      rows.kept.push_back(position < stored_
                              ? *kept++
                              : std::make_shared<KeptText>(Partition(position, read.rows)));
    }
    auto plain = read.plain.begin();
    for (int i = 0; read.rows > 0 && i < model_.columns_size(); ++i) {
      const v1::ColumnInfo& info = model_.columns(i);
      const PlainColumn cells = read_[i] < stored_
                                    ? std::move(*plain++)
                                    : PlainColumn{.cells = Partition(read_[i], read.rows)};
      RETURN_IF_ERROR(At(CheckType(cells, info), "column ", Quote(info.name())));
      v1::Column& column = *rows.batch.add_columns();
      column.set_name(info.name());
      std::visit([&](const auto& each) { SetCells(each, column); }, cells.cells);
      if (column.has_numbers()) column.mutable_numbers()->set_validity(cells.validity);
      if (column.has_text()) writer_.LookForUnseen(i, std::get<TextCells>(cells.cells));
    }
    rows.batch.set_rows(read.rows);
    rows_ = std::move(rows);
    return read.rows > 0;
  }

  FileRows Take() override { return std::exchange(rows_, {}); }
  std::optional<double> ShareRead() const override { return file_->ShareRead(); }

 private:
  // Spark and Hive leave a column out of a file whose path has a folder NAME=VALUE.
  void AddPartitions(const std::filesystem::path& path) {
    for (const std::string folder : path.parent_path()) {
      const size_t at = folder.find('=');
      const std::string name = PercentDecoded(folder.substr(0, at));
      if (at == folder.npos || std::ranges::count(names_, name) > 0) continue;
      names_.push_back(name);
      partitions_.push_back(PercentDecoded(folder.substr(at + 1)));
    }
  }

  TextCells Partition(size_t position, int64_t rows) const {
    const std::string& value = partitions_[position - stored_];
    TextCells cells;
    if (rows > 0) cells.Add({TextCell::kText, IsUtf8(value) ? value : Printable(value)});
    cells.indices.assign(rows, value == "__HIVE_DEFAULT_PARTITION__" ? -1 : 0);
    return cells;
  }

  absl::StatusOr<std::vector<size_t>> MatchModel() const {
    absl::StatusOr<std::vector<size_t>> by_name = MatchNames(names_, model_);
    if (by_name.ok() || !model_.positional()) return by_name;
    const Names index = IndexNames(*file_);
    std::vector<size_t> positions;
    for (size_t i = 0; i < stored_; ++i) {
      if (std::ranges::count(index, names_[i]) == 0) positions.push_back(i);
    }
    if (std::ssize(positions) > model_.columns_size()) {
      for (const size_t position : kept_) std::erase(positions, position);
    }
    if (std::ssize(positions) == model_.columns_size()) return positions;
    return Invalid("it has ", Count(positions.size(), "column"), " and the model takes ",
                   model_.columns_size(), ", which match by position");
  }

  const std::unique_ptr<ColumnarInput> file_;
  const v1::Model& model_;
  BatchWriter& writer_;
  Names names_;  // The first `stored_` are in the file, and the rest in its path.
  const size_t stored_;
  Names partitions_;          // The values of the rest.
  std::vector<size_t> read_;  // For each of the model's columns, its position among the names.
  std::vector<size_t> kept_;
  FileRows rows_;
};

}  // namespace

bool IsColumnar(const std::string& path) {
  std::error_code error;
  if (path == "-" || !std::filesystem::is_regular_file(path, error)) return false;
  std::string start(1024, '\0');
  std::ifstream file(path, std::ios::binary);
  start.resize(file.read(start.data(), start.size()).gcount());
  if (!file.is_open() || start.starts_with("\x1f\x8b")) return false;
  const bool is_binary = absl::StrContains(start, '\0');  // A header could start as they do.
  const auto starts = [&](const char* magic) { return start.starts_with(magic); };
  if (is_binary && (starts("PAR1") || starts("ARROW1") || starts("\xff\xff\xff\xff"))) return true;
  return (is_binary || start.size() < 12) &&
         (path.ends_with(".parquet") || path.ends_with(".arrow") || path.ends_with(".feather"));
}

absl::StatusOr<std::vector<std::string>> ColumnarNames(const std::string& path) {
  ASSIGN_OR_RETURN(const auto file, OpenWithArrow(path));
  Names names = file->Names();
  for (const std::string& name : IndexNames(*file)) std::erase(names, name);
  return names;
}

absl::StatusOr<std::unique_ptr<RowReader>> OpenColumnar(const std::string& path,
                                                        const v1::Model& model, BatchWriter& writer,
                                                        const FileOptions& options) {
  ASSIGN_OR_RETURN(auto file, OpenWithArrow(path));
  auto reader = std::make_unique<ColumnarReader>(std::move(file), model, writer);
  RETURN_IF_ERROR(reader->Start(path, options));
  return reader;
}

}  // namespace understory
