// Reads the chosen columns of a Parquet or Arrow file, a batch at a time.
#include <algorithm>
#include <set>

#include "arrow/io/file.h"
#include "arrow/ipc/reader.h"
#include "client/arrow/arrays.h"
#include "parquet/arrow/reader.h"
#include "parquet/arrow/schema.h"
#include "parquet/metadata.h"

namespace understory {
namespace {

using File = std::shared_ptr<arrow::io::ReadableFile>;
using RecordBatch = std::shared_ptr<arrow::RecordBatch>;

// Reads record batches from a file in one of the two formats. Errors are thrown.
class Source {
 public:
  virtual ~Source() = default;

  // `fields` are in ascending order. Those in `encoded` may be returned as dictionaries.
  virtual void Choose(const std::vector<int>& fields, const std::set<int>& encoded,
                      int64_t batch_rows) = 0;
  // Null at the end.
  virtual RecordBatch Next() = 0;

  std::shared_ptr<arrow::Schema> schema;
  std::string place;  // The part that is being read, such as "row group 3 of 8".
  std::optional<double> rows;
};

class ParquetSource final : public Source {
 public:
  explicit ParquetSource(File file) : file_(std::move(file)) {
    // Pages are read as they are needed, so that memory does not depend on a row group's size.
    arrow_properties_.set_pre_buffer(false);
    properties_.enable_buffered_stream();
    properties_.set_page_checksum_verification(true);
    // Spark's times are microseconds, and its year 9999 does not fit in nanoseconds.
    arrow_properties_.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
    arrow_properties_.set_arrow_extensions_enabled(true);
    Open();
    OrThrow(reader_->GetSchema(&schema));
    metadata_ = reader_->parquet_reader()->metadata();
    rows = metadata_->num_rows();
  }

  void Choose(const std::vector<int>& fields, const std::set<int>& encoded,
              int64_t batch_rows) override {
    for (const int field : fields) {
      const parquet::arrow::SchemaField& tree = reader_->manifest().schema_fields[field];
      AddLeaves(tree);
      if (encoded.contains(field) && tree.is_leaf() && IsAllDictionary(tree.column_index)) {
        arrow_properties_.set_read_dictionary(tree.column_index, true);
      }
    }
    arrow_properties_.set_batch_size(batch_rows);
    Open();
  }

  RecordBatch Next() override {
    for (;;) {
      if (RecordBatch batch = group_ != nullptr ? OrThrow(group_->Next()) : nullptr) {
        unread_ -= batch->num_rows();
        return batch;
      }
      if (unread_ != 0) throw std::runtime_error("it has fewer or more rows than it says");
      if (groups_ == metadata_->num_row_groups()) return nullptr;
      place = absl::StrCat("row group ", groups_ + 1, " of ", metadata_->num_row_groups());
      unread_ = metadata_->RowGroup(groups_)->num_rows();
      group_ = OrThrow(reader_->GetRecordBatchReader({groups_++}, leaves_));
    }
  }

 private:
  void Open() {
    parquet::arrow::FileReaderBuilder builder;
    OrThrow(builder.Open(file_, properties_, metadata_));
    reader_ = OrThrow(builder.properties(arrow_properties_)->Build());
  }

  void AddLeaves(const parquet::arrow::SchemaField& tree) {
    if (tree.is_leaf()) leaves_.push_back(tree.column_index);
    for (const parquet::arrow::SchemaField& child : tree.children) AddLeaves(child);
  }

  // For any other column, Arrow would build a dictionary that grows with the row group.
  bool IsAllDictionary(int leaf) const {
    const auto fits = [](const parquet::PageEncodingStats& pages) {
      return pages.page_type == parquet::PageType::DICTIONARY_PAGE ||
             pages.encoding == parquet::Encoding::PLAIN_DICTIONARY ||
             pages.encoding == parquet::Encoding::RLE_DICTIONARY;
    };
    for (int group = 0; group < metadata_->num_row_groups(); ++group) {
      const auto chunk = metadata_->RowGroup(group)->ColumnChunk(leaf);
      if (chunk->encoding_stats().empty() || !std::ranges::all_of(chunk->encoding_stats(), fits)) {
        return false;
      }
    }
    return true;
  }

  const File file_;
  parquet::ReaderProperties properties_;
  parquet::ArrowReaderProperties arrow_properties_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::vector<int> leaves_;
  int groups_ = 0;  // How many have been started.
  std::unique_ptr<arrow::RecordBatchReader> group_;
  int64_t unread_ = 0;
};

// Arrow's own format: a file with a footer, which is also called Feather, or a stream without.
class ArrowSource final : public Source {
 public:
  ArrowSource(File file, bool is_stream) : file_(std::move(file)), is_stream_(is_stream) {
    Open({});
    schema = is_stream_ ? stream_->schema() : indexed_->schema();
  }

  void Choose(const std::vector<int>& fields, const std::set<int>& /*encoded*/,
              int64_t /*batch_rows*/) override {
    Open(fields);
  }

  RecordBatch Next() override {
    place = absl::StrCat("record batch ", batches_ + 1);
    if (!is_stream_ && batches_ >= indexed_->num_record_batches()) return nullptr;
    ++batches_;
    RecordBatch batch =
        OrThrow(is_stream_ ? stream_->Next() : indexed_->ReadRecordBatch(batches_ - 1));
    if (batch != nullptr) OrThrow(batch->ValidateFull());  // Arrow trusts the buffers of a file.
    return batch;
  }

 private:
  void Open(std::vector<int> fields) {
    arrow::ipc::IpcReadOptions options;
    options.included_fields = std::move(fields);
    options.use_threads = false;
    if (is_stream_) {
      OrThrow(file_->Seek(0));
      stream_ = OrThrow(arrow::ipc::RecordBatchStreamReader::Open(file_, options));
    } else {
      indexed_ = OrThrow(arrow::ipc::RecordBatchFileReader::Open(file_, options));
    }
  }

  const File file_;
  const bool is_stream_;
  std::shared_ptr<arrow::ipc::RecordBatchStreamReader> stream_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
  int batches_ = 0;
};

class Input final : public ColumnarInput {
 public:
  explicit Input(std::unique_ptr<Source> source) : source_(std::move(source)) {}

  std::vector<std::string> Names() const override { return source_->schema->field_names(); }

  std::string Metadata(const std::string& key) const override {
    return source_->schema->HasMetadata() ? source_->schema->metadata()->Get(key).ValueOr("") : "";
  }

  absl::Status Choose(std::vector<size_t> plain, std::vector<size_t> kept,
                      int64_t batch_bytes) override {
    plain_ = std::move(plain);
    kept_ = std::move(kept);
    batch_bytes_ = batch_bytes;
    std::set<int> all(plain_.begin(), plain_.end());
    std::set<int> encoded = all;
    for (const int field : kept_) {
      all.insert(field);
      encoded.erase(field);
    }
    fields_.assign(all.begin(), all.end());
    batch_rows_ = std::clamp<int64_t>(batch_bytes / (8 * fields_.size() + 1), 1, kMostBatchRows);
    return CatchAsStatus([&] {
      source_->Choose(fields_, encoded, batch_rows_);
      return absl::OkStatus();
    });
  }

  absl::StatusOr<ColumnBatch> Next() override {
    const absl::Status filled = CatchAsStatus([&] {
      while (!ended_ && (unread_ == nullptr || unread_->num_rows() == 0)) {
        unread_ = source_->Next();
        ended_ = unread_ == nullptr;
      }
      return absl::OkStatus();
    });
    RETURN_IF_ERROR(At(filled, source_->place, " is damaged"));
    if (ended_) return CatchAsStatus([&]() -> absl::StatusOr<ColumnBatch> { return NoRows(); });
    for (int64_t rows = std::min(batch_rows_, unread_->num_rows());; rows /= 2) {
      ASSIGN_OR_RETURN(ColumnBatch batch,
                       CatchAsStatus([&] { return Convert(*unread_->Slice(0, rows)); }));
      if (rows > 1 && BytesOf(batch) > batch_bytes_) continue;  // It has long texts.
      unread_ = unread_->Slice(rows);
      rows_read_ += rows;
      return batch;
    }
  }

  std::optional<double> ShareRead() const override {
    return source_->rows > 0 ? std::optional(rows_read_ / *source_->rows) : std::nullopt;
  }

 private:
  static constexpr int64_t kMostBatchRows = 1 << 16;

  static int64_t BytesOf(const ColumnBatch& batch) {
    int64_t bytes = 0;
    for (const PlainColumn& column : batch.plain) {
      const auto* text = std::get_if<TextCells>(&column.cells);
      bytes += text == nullptr ? 8 * batch.rows
                               : text->bytes.size() + 4 * (text->offsets.size() + batch.rows);
    }
    return bytes;
  }

  ColumnBatch NoRows() const {
    ColumnBatch batch;
    for (const size_t field : kept_) {
      batch.kept.push_back(
          ToKept(OrThrow(arrow::MakeEmptyArray(source_->schema->field(field)->type()))));
    }
    return batch;
  }

  absl::StatusOr<ColumnBatch> Convert(const arrow::RecordBatch& read) const {
    const auto column = [&](int field) {
      return read.column(std::ranges::lower_bound(fields_, field) - fields_.begin());
    };
    ColumnBatch batch{read.num_rows()};
    for (const size_t field : kept_) batch.kept.push_back(ToKept(column(field)));
    for (const size_t field : plain_) {
      const arrow::Field& about = *source_->schema->field(field);
      ASSIGN_OR_RETURN(
          batch.plain.emplace_back(),
          At(CatchAsStatus([&]() -> absl::StatusOr<PlainColumn> { return ToPlain(column(field)); }),
             "column ", Quote(about.name())));
      batch.plain.back().is_categorical = about.type()->id() == arrow::Type::DICTIONARY;
    }
    return batch;
  }

  const std::unique_ptr<Source> source_;
  std::vector<size_t> plain_;
  std::vector<size_t> kept_;
  std::vector<int> fields_;  // The union of those two, in the order of the source's batches.
  int64_t batch_bytes_ = 0;
  int64_t batch_rows_ = 0;
  RecordBatch unread_;
  bool ended_ = false;
  int64_t rows_read_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ColumnarInput>> OpenInput(const std::string& path) {
  const auto open = [&]() -> absl::StatusOr<std::unique_ptr<ColumnarInput>> {
    const File file = OrThrow(arrow::io::ReadableFile::Open(path));
    const std::string magic = OrThrow(file->ReadAt(0, 4))->ToString();
    if (magic == "ARRO" || magic == "\xff\xff\xff\xff") {
      return std::make_unique<Input>(std::make_unique<ArrowSource>(file, magic != "ARRO"));
    }
    return std::make_unique<Input>(std::make_unique<ParquetSource>(file));
  };
  return At(CatchAsStatus(open), "it is truncated, damaged, or not Parquet or Arrow");
}

}  // namespace understory
