// Writes batches as a Parquet file, in row groups of a bounded size.
#include "arrow/compute/api.h"
#include "arrow/io/interfaces.h"
#include "arrow/util/byte_size.h"
#include "client/arrow/arrays.h"
#include "parquet/arrow/writer.h"

namespace understory {
namespace {

// Before compression. A row group is held in memory until it is whole.
constexpr int64_t kRowGroupBytes = 64 << 20;

class AppendingStream final : public arrow::io::OutputStream {
 public:
  explicit AppendingStream(std::function<absl::Status(std::string_view)> append)
      : append_(std::move(append)) {}

  arrow::Status Write(const void* data, int64_t size) override {
    written_ += size;
    const absl::Status status =
        append_({static_cast<const char*>(data), static_cast<size_t>(size)});
    return status.ok() ? arrow::Status::OK() : arrow::Status::IOError(status.message());
  }
  arrow::Result<int64_t> Tell() const override { return written_; }
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }

 private:
  const std::function<absl::Status(std::string_view)> append_;
  int64_t written_ = 0;
};

// Files of one table may differ in a column's type. It is converted only if nothing is lost.
Array Conform(const Array& array, const arrow::Field& field) {
  if (array->type()->Equals(field.type())) return array;
  if (array->null_count() == array->length()) {
    return OrThrow(arrow::MakeArrayOfNull(field.type(), array->length()));
  }
  const auto plain = [](const Array& cells) {
    const auto* encoded = dynamic_cast<const arrow::DictionaryArray*>(cells.get());
    return encoded != nullptr ? arrow::compute::Cast(*cells, encoded->dictionary()->type()) : cells;
  };
  const Array original = OrThrow(plain(array));
  const arrow::Result<Array> converted = arrow::compute::Cast(*original, field.type());
  const arrow::Result<Array> back =
      converted.ok() ? arrow::compute::Cast(**converted, original->type()) : converted;
  if (back.ok() && original->Equals(*back, arrow::EqualOptions().nans_equal(true))) {
    return *converted;
  }
  throw std::runtime_error(absl::StrCat(
      "the kept column ", Quote(field.name()), " is ", field.type()->ToString(),
      " in the first file, which cannot hold the ", array->type()->ToString(), " of a later one"));
}

class Output final : public ParquetOutput {
 public:
  explicit Output(Options options) : options_(std::move(options)) {}

  absl::Status Write(const ColumnBatch& batch) override {
    return CatchAsStatus([&] {
      arrow::ArrayVector arrays;
      for (const auto& column : batch.kept) arrays.push_back(FromKept(*column));
      if (writer_ == nullptr) Open(arrays, batch.plain);
      for (size_t i = 0; i < arrays.size(); ++i) arrays[i] = Conform(arrays[i], *schema_->field(i));
      for (const PlainColumn& column : batch.plain) arrays.push_back(FromPlain(column));
      if (group_bytes_ > kRowGroupBytes) {
        OrThrow(writer_->NewBufferedRowGroup());
        group_bytes_ = 0;
      }
      for (const Array& array : arrays) {
        group_bytes_ +=
            arrow::util::ReferencedBufferSize(*array).ValueOr(arrow::util::TotalBufferSize(*array));
      }
      OrThrow(writer_->WriteRecordBatch(*arrow::RecordBatch::Make(schema_, batch.rows, arrays)));
      return absl::OkStatus();
    });
  }

  absl::Status Finish() override {
    return CatchAsStatus([&] {
      OrThrow(writer_->Close());
      return absl::OkStatus();
    });
  }

 private:
  void Open(const arrow::ArrayVector& kept, const std::vector<PlainColumn>& plain) {
    parquet::WriterProperties::Builder properties;
    properties.compression(arrow::Compression::SNAPPY)->enable_page_checksum();
    properties.write_batch_size(1 << 14);
    arrow::FieldVector fields;
    for (size_t i = 0; i < kept.size(); ++i) {
      fields.push_back(arrow::field(options_.kept_names[i], kept[i]->type()));
    }
    for (const PlainColumn& column : plain) {
      // Parquet takes a dictionary's indices as they are, even for a column of plain text.
      const bool is_text = std::holds_alternative<TextCells>(column.cells);
      fields.push_back(
          arrow::field(column.name, is_text ? arrow::utf8() : FromPlain(column)->type()));
      if (is_text) {
        properties.disable_statistics(column.name);
      } else {
        properties.disable_dictionary(column.name);
      }
    }
    const auto metadata = std::make_shared<arrow::KeyValueMetadata>();
    for (const auto& [key, value] : options_.metadata) metadata->Append(key, value);
    schema_ = arrow::schema(fields, metadata);
    writer_ = OrThrow(parquet::arrow::FileWriter::Open(
        *schema_, arrow::default_memory_pool(), std::make_shared<AppendingStream>(options_.append),
        properties.build(), parquet::ArrowWriterProperties::Builder().store_schema()->build()));
  }

  const Options options_;
  std::shared_ptr<arrow::Schema> schema_;
  std::unique_ptr<parquet::arrow::FileWriter> writer_;
  int64_t group_bytes_ = 0;
};

}  // namespace

std::unique_ptr<ParquetOutput> CreateOutput(ParquetOutput::Options options) {
  return std::make_unique<Output>(std::move(options));
}

}  // namespace understory
