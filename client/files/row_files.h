// Reads CSV, JSON, LIBSVM, Parquet or Arrow files, one after another, as batches for a model, in
// constant memory.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/files/batch_writer.h"
#include "client/files/options.h"
#include "client/files/row_readers.h"
#include "client/files/text_input.h"

namespace understory {

// Replaces each folder by the files in and below it, in order of their paths. As in Spark, those
// whose names start with a dot or an underscore are left out.
absl::StatusOr<std::vector<std::string>> ListRowFiles(const std::vector<std::string>& paths);

// A file's format is recognised by its content. Keeps a reference to the model.
class RowFiles {
 public:
  // "-" is standard input, and a folder stands for its files.
  RowFiles(const std::vector<std::string>& paths, const v1::Model& model, FileOptions options,
           Note note);
  // Text that is open already, which errors call `name`.
  RowFiles(std::string name, TextInput input, const v1::Model& model, FileOptions options)
      : RowFiles({}, model, std::move(options), [](const std::string&) {}) {
    paths_ = {std::move(name)};
    input_ = std::make_unique<TextInput>(std::move(input));
  }

  // Returns the names in the first file's header or first object. Call it before Next. The model's
  // columns may be changed until Next is first called.
  absl::StatusOr<std::vector<std::string>> ColumnNames();

  // Returns false after the last row. An error names the file and the line, and comes only after
  // all the rows before that line have been returned.
  absl::StatusOr<bool> Next(v1::Batch& batch);

  // The kept columns of the latest batch. If there were no rows at all, they still have their
  // types.
  const Kept& kept() const { return kept_; }

  // Whether the first file's columns have types, as in Parquet, so that text is never a number.
  bool IsTyped() const { return !paths_.empty() && IsColumnar(paths_[0]); }

  // Returns a phrase such as "row 5 of b.csv" for a row that has been read, counting from 0 over
  // all the files. It is empty if there is only one file.
  std::string Locate(int64_t row) const;

  // How much of the files has been read, from 0 to 1, if their sizes are known.
  std::optional<double> ShareRead() const;

  std::string UnseenExample(int column) const { return writer_.UnseenExample(column); }

 private:
  // Opens the current file unless it is open, and returns its beginning and its format.
  absl::StatusOr<std::pair<std::string_view, RowsFormat>> Peek();
  absl::Status Open();
  void Remark(const std::string& remark) const;
  std::string Name() const;

  std::vector<std::string> paths_;
  std::vector<double> offsets_ = {0};  // The files' sizes, added up. NaN after one of unknown size.
  std::vector<int64_t> first_rows_;    // Of the files that have been opened.
  int64_t rows_ = 0;
  const v1::Model& model_;
  const FileOptions options_;
  const Note note_;
  BatchWriter writer_;
  size_t current_ = 0;
  std::unique_ptr<TextInput> input_;
  std::unique_ptr<RowReader> reader_;
  Kept kept_;
  absl::Status status_;
};

}  // namespace understory
