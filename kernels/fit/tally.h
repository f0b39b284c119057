// Counts how often each of a column's distinct values occurs, a batch at a time. Every statistic
// that a fit needs is computed from those counts.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "kernels/fit/counter.h"

namespace understory {

// A column of integers with more distinct values is taken for numbers, as in fastai.
inline constexpr size_t kMostInferredCategories = 20;

// A column's training values, each once and in ascending order, with their counts.
struct Tally {
  enum class Type : uint8_t { kEmpty, kBool, kInteger, kReal, kText };

  int64_t rows() const;

  Type type = Type::kEmpty;
  bool float32 = false;            // Whether every value arrived as float32.
  std::vector<std::string> texts;  // Sorted by bytes, and so by code point.
  std::vector<Number> numbers;     // Unless the type is kText.
  std::vector<int64_t> counts;
  int64_t missing = 0;
  // An error if the texts look like badly written numbers, such as $1,200. The column is then
  // fitted as categories only if the user asked for that.
  absl::Status mistyped_numbers;
};

// Its memory grows with the distinct values, not with the rows. Errors name row and column.
class ColumnTally {
 public:
  // What text in the column means.
  enum class Text : uint8_t { kText, kNumbersIfAllAre, kNumbers };

  // It holds up to `backlog` numbers before it counts them.
  ColumnTally(std::string name, size_t backlog) : name_(std::move(name)), backlog_(backlog) {}

  const std::string& name() const { return name_; }
  // Estimates its memory, including what Finish will need.
  int64_t Bytes() const;

  // `rows` must ascend. `rows_before` is how many rows earlier batches had, for error messages.
  absl::Status Add(const Cells& cells, uint32_t position, std::span<const uint32_t> rows,
                   int64_t rows_before, Counter& counter);
  absl::StatusOr<Tally> Finish(Text text, Counter& counter) &&;

 private:
  struct Keys {
    absl::Status Count(Counter& counter);

    std::vector<int64_t> waiting;
    std::vector<KeyCount> counted;
  };

  struct Seen {
    int64_t first_row = 0;
    int64_t count = 0;
  };

  using Entry = std::pair<Number, int64_t>;

  absl::Status AddTexts(const Cells& cells, std::span<const uint32_t> rows, int64_t rows_before,
                        Counter& counter);
  absl::Status AddNumbers(const Cells& cells, uint32_t position, std::span<const uint32_t> rows,
                          int64_t rows_before);
  // Returns the narrowest type that holds the texts, and fills `entries` unless that is kText.
  absl::StatusOr<Tally::Type> ParseTexts(Text text, std::vector<Entry>& entries) const;
  Tally AsTexts() const;
  absl::Status CheckForMistypedNumbers() const;

  std::string name_;
  size_t backlog_;
  int64_t missing_ = 0;
  Tally::Type number_type_ = Tally::Type::kEmpty;
  bool only_float32_ = true;
  Keys integers_;
  Keys reals_;  // See OrderKey.
  absl::flat_hash_map<std::string, Seen> texts_;
  int64_t text_bytes_ = 0;
};

}  // namespace understory
