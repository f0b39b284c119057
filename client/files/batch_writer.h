// Collects rows of text cells as a columnar batch for one model.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "client/columns/columns.h"
#include "client/files/options.h"
#include "understory/v1/models.pb.h"

namespace understory {

// Numbers become float64. Categories stay text, in a dictionary for each batch, and only the server
// gives them codes. Dates, and columns of no stated kind, stay text too. Keeps a reference to the
// model.
class BatchWriter {
 public:
  // With options.keep_going, a numeric column with a bad cell is sent to the server as text.
  BatchWriter(const v1::Model& model, const FileOptions& options, Note note);

  // Give each column one cell, and then end the row. An error names column, value and remedy.
  absl::Status Add(int column, std::string_view text, char decimal = '.');
  // These are for JSON, where a string is exact and a boolean is distinct from the text "true".
  absl::Status AddText(int column, std::string_view text);
  absl::Status AddBool(int column, bool value);
  // Adds a cell to one of FileOptions::keep. Call it once nothing else in the row can fail.
  void Keep(size_t column, TextCell cell);
  void EndRow() { ++rows_; }

  bool full() const;

  // Moves out the rows that were ended, and starts afresh.
  v1::Batch Take();
  Kept TakeKept();

  // Lets UnseenExample report on texts that are sent without this writer, as Parquet's are.
  void LookForUnseen(int column, const TextCells& texts);

  // Returns a cell of this column that its vocabulary lacks, with the near match if there is one.
  std::string UnseenExample(int column) const;

 private:
  struct ColumnState {
    bool is_category = false;
    bool near_match_found = false;  // `unseen_example` is a category that is spelt differently.
    bool none_noted = false;        // The user has been told that "None" is taken as missing.
    std::vector<double> numbers;
    std::vector<std::pair<size_t, std::string>> unreadable;  // By row.
    std::vector<int32_t> indices;
    absl::flat_hash_map<std::string, int32_t> index_of;
    v1::Text dictionary;
    absl::flat_hash_set<std::string_view> known;                       // The vocabulary's texts.
    absl::flat_hash_map<std::string, std::string_view> known_loosely;  // By LooseName.
    std::string unseen_example;
  };

  void MakeColumns();
  static void NoteIfUnseen(std::string_view text, ColumnState& state);
  absl::Status AddCell(int column, std::string_view text, char decimal, bool from_json);
  absl::StatusOr<std::string_view> SpellForCatboost(const v1::ColumnInfo& info,
                                                    std::string_view text) const;
  static v1::Text AsText(const ColumnState& state, size_t rows);
  absl::StatusOr<int32_t> AddToDictionary(int column, std::string_view text, char decimal,
                                          bool from_json);

  const v1::Model& model_;
  const bool keep_going_;
  const Spaces spaces_;
  const int64_t batch_bytes_;
  const Note note_;
  std::vector<ColumnState> columns_;  // Made at the first cell: LIBSVM rows have no use for them.
  std::vector<TextCells> kept_;
  int64_t rows_ = 0;
  int64_t text_bytes_ = 0;
};

}  // namespace understory
