// Columns that have been read from a file or are about to be written to one. The program and
// understory_arrow.so exchange these, so they depend on neither Arrow nor Protocol Buffers.
//
// A *plain* column is one that a model reads, or one of its answers. A *kept* column is one that
// --keep copies from the input to the output, such as an id.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

namespace understory {

// A cell of any type, as text.
struct TextCell {
  // kJson is a number, a boolean, a list or an object, as JSON spells it.
  enum Kind : uint8_t { kMissing, kText, kJson };

  void AppendAsJson(std::string& out) const;

  Kind kind = kMissing;
  std::string_view text;
};

// A column of TextCells, whose texts are stored end to end. Row i has entry i if `indices` is
// empty. Otherwise the entries are a dictionary, and row i has entry indices[i].
struct TextCells {
  void Add(TextCell cell) {
    bytes += cell.text;
    offsets.push_back(bytes.size());
    kinds.push_back(cell.kind);
  }
  TextCell Entry(size_t index) const {
    return {kinds[index], {bytes.data() + offsets[index], bytes.data() + offsets[index + 1]}};
  }
  TextCell At(size_t row) const {
    return indices.empty() ? Entry(row) : indices[row] < 0 ? TextCell() : Entry(indices[row]);
  }

  std::string bytes;
  std::vector<int32_t> offsets = {0};
  std::vector<TextCell::Kind> kinds;
  std::vector<int32_t> indices;  // -1 for a missing cell.
};

// A column of one plain type. A missing float is NaN. A boolean is a uint8_t.
struct PlainColumn {
  std::string name;
  std::variant<std::vector<double>, std::vector<float>, std::vector<int64_t>, std::vector<uint64_t>,
               std::vector<uint8_t>, TextCells>
      cells;
  std::string validity;  // For integers and booleans, as in batch.proto.

  // What a file said about a column that was read.
  bool is_dates = false;  // The cells are seconds since 1970.
  bool is_zoned = false;  // In a time zone other than UTC.
  bool is_categorical = false;
};

// Cells that go from the input to the output untouched, in whatever type they have. Immutable.
class KeptColumn {
 public:
  virtual ~KeptColumn() = default;

  // `rows` must be in ascending order.
  virtual std::shared_ptr<const KeptColumn> Select(std::span<const uint32_t> rows) const = 0;
  virtual absl::StatusOr<TextCells> AsText() const = 0;
};

using Kept = std::vector<std::shared_ptr<const KeptColumn>>;

Kept SelectKept(const Kept& kept, std::span<const uint32_t> rows);

// A kept column of a text file.
class KeptText final : public KeptColumn {
 public:
  explicit KeptText(TextCells cells) : cells_(std::move(cells)) {}

  std::shared_ptr<const KeptColumn> Select(std::span<const uint32_t> rows) const override;
  absl::StatusOr<TextCells> AsText() const override { return cells_; }

 private:
  const TextCells cells_;
};

}  // namespace understory
