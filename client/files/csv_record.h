// Cuts lines of a delimited file into cells.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace understory {

// Quotes are those of RFC 4180, and may have spaces around them. A quote within an unquoted cell is
// an ordinary character.
class CsvRecord {
 public:
  enum class State { kComplete, kInsideQuotes, kTextAfterQuote };

  explicit CsvRecord(char delimiter) : delimiter_(delimiter) {}

  // After kInsideQuotes, the next line continues the same record.
  State AddLine(std::string_view line);

  // Valid after kComplete, until the next call of AddLine and while the last line's text lives.
  const std::vector<std::string_view>& cells() const { return cells_; }

  // Whether it was a line of nothing but spaces.
  bool blank() const { return blank_; }

 private:
  State AddQuotedLine(std::string_view line);

  char delimiter_;
  State state_ = State::kComplete;
  bool blank_ = false;
  std::vector<std::string_view> cells_;
  // A record with quotes is copied: its cells end to end, and where each ends.
  std::string copy_;
  std::vector<size_t> ends_;
};

}  // namespace understory
