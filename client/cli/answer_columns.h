// Lays answers out as a flat table, which is what CSV and Parquet hold.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "client/cli/writer.h"

namespace understory::cli {

// Every run gets the same columns, of the same types. Keeps a reference to the report.
class AnswerColumns {
 public:
  explicit AnswerColumns(const Report& report) : report_(report) {}

  // A rejected row's answers are missing, and so is any text that is empty.
  std::vector<PlainColumn> Of(const Answers& answers);
  std::vector<std::string> Names();

 private:
  // It only grows, so that it is soon the same for each run, and Parquet need not look it up.
  class Dictionary {
   public:
    int32_t IndexOf(std::string_view text);
    TextCells With(std::vector<int32_t> indices) const;

   private:
    absl::flat_hash_map<std::string, int32_t> indices_;
    TextCells entries_;
  };

  std::string Heading(std::string_view name, uint32_t output) const;
  template <typename Number>
  void AddNumbers(std::string name, const std::string& buffer, size_t position);
  template <typename IndexOfRow>
  void AddWords(std::string name, const Dictionary& dictionary, const IndexOfRow& index_of);
  template <typename AppendRow>
  void AddTexts(std::string name, const AppendRow& append);
  void AddPairs(size_t place);
  void AddReasons();
  void AddModel();

  const Report& report_;
  Dictionary classes_;
  Dictionary names_;
  Dictionary codes_;
  Dictionary texts_;

  // For the run at hand.
  const Answers* answers_ = nullptr;
  std::vector<int64_t> rejected_;
  std::vector<PlainColumn> columns_;
};

}  // namespace understory::cli
