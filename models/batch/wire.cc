#include "models/batch/wire.h"

#include <algorithm>
#include <bit>
#include <string_view>
#include <utility>

#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/row_error.h"

namespace understory {
namespace {

static_assert(std::endian::native == std::endian::little);
static_assert(static_cast<int>(DataType::kUint64) == v1::DataType_MAX);

absl::Status CheckSize(std::string_view field, std::string_view buffer, int64_t count, int size) {
  // Dividing, because the product could overflow.
  if (buffer.size() % size == 0 && std::cmp_equal(buffer.size() / size, count)) {
    return absl::OkStatus();
  }
  return Invalid(field, " holds ", Count(buffer.size(), "byte"), ", where ", Count(count, "value"),
                 " of ", Count(size, "byte"), " are expected");
}

// Checks the `count` + 1 offsets of `count` items, which must rise to `end`.
absl::Status CheckOffsets(std::string_view offsets, int64_t count, int64_t end) {
  RETURN_IF_ERROR(CheckSize("offsets", offsets, count + 1, 4));
  uint32_t previous = 0;
  for (int64_t i = 0; i <= count; ++i) {
    const auto offset = LoadAt<uint32_t>(offsets.data(), i);
    if (offset < previous) return Invalid("offsets[", i, "] falls from ", previous, " to ", offset);
    previous = offset;
  }
  if (previous != end) return Invalid("the last offset is ", previous, ", but must be ", end);
  return absl::OkStatus();
}

// A branch-free fast check. If it returns true, the offsets, lengths and UTF-8 are all valid.
bool IsPlainAscii(const v1::Text& text, int64_t count) {
  const char* offsets = text.offsets().data();
  const std::string_view values = text.values();
  if (std::ssize(text.offsets()) != 4 * (count + 1) ||
      LoadAt<uint32_t>(offsets, count) != values.size()) {
    return false;
  }
  uint64_t sizes = 0;  // A negative size sets the high bits.
  for (int64_t i = 0; i < count; ++i) {
    sizes |= uint64_t{LoadAt<uint32_t>(offsets, i + 1)} - LoadAt<uint32_t>(offsets, i);
  }
  uint64_t bits = 0;
  for (size_t i = 0; i < values.size() / 8; ++i) bits |= LoadAt<uint64_t>(values.data(), i);
  for (const char byte : values.substr(values.size() / 8 * 8)) bits |= static_cast<uint8_t>(byte);
  return sizes <= kMaxTextBytes && (bits & 0x8080808080808080) == 0;
}

// `first_row` is unset if the strings are a dictionary's entries, and not rows.
absl::Status CheckStrings(const v1::Text& text, int64_t count, std::optional<int64_t> first_row) {
  const auto at = [&](const absl::Status& error, int64_t i) {
    return first_row ? AtRow(error, *first_row + i) : At(error, "dictionary entry ", i);
  };
  if (IsPlainAscii(text, count)) return absl::OkStatus();
  RETURN_IF_ERROR(CheckOffsets(text.offsets(), count, text.values().size()));
  // If the whole is valid, so is each string that starts on a character's first byte.
  const bool whole_is_valid = IsUtf8(text.values());
  const Cells strings{.values = text.values().data(), .offsets = text.offsets().data()};
  for (int64_t i = 0; i < count; ++i) {
    const Bytes bytes = ReadText(strings, i);
    const std::string_view string(bytes.data, bytes.size);
    if (string.size() > kMaxTextBytes) return at(CheckTextSize(string.size()), i);
    if (string.empty() || (whole_is_valid ? (string[0] & 0xc0) != 0x80 : IsUtf8(string))) continue;
    return at(Invalid(Quote(string), " is not valid UTF-8"), i);
  }
  return absl::OkStatus();
}

absl::StatusOr<Cells> ViewSparse(const v1::Sparse& sparse, int64_t rows, int64_t first_row,
                                 uint32_t width, bool absent_is_zero) {
  const int64_t entries = std::ssize(sparse.indices()) / 4;
  RETURN_IF_ERROR(CheckSize("indices", sparse.indices(), entries, 4));
  RETURN_IF_ERROR(CheckOffsets(sparse.offsets(), rows, entries));
  if (!v1::Sparse::Absent_IsValid(sparse.absent())) {
    return Invalid("absent is ", sparse.absent(), ", which is not a Sparse.Absent");
  }
  Cells cells;
  if (sparse.has_values()) {
    ASSIGN_OR_RETURN(cells, ViewNumbers(sparse.values(), entries));
  }
  cells.layout = Layout::kSparse;
  cells.offsets = sparse.offsets().data();
  cells.indices = sparse.indices().data();
  cells.absent_is_zero = sparse.absent() == v1::Sparse::ABSENT_UNSPECIFIED
                             ? absent_is_zero
                             : sparse.absent() == v1::Sparse::ABSENT_ZERO;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t previous = -1;
    const auto end = LoadAt<uint32_t>(cells.offsets, row + 1);
    for (auto entry = LoadAt<uint32_t>(cells.offsets, row); entry < end; ++entry) {
      const auto index = LoadAt<uint32_t>(cells.indices, entry);
      if (index >= width) {
        return AtRow(Invalid("index ", index, " is outside the block's ", Count(width, "column")),
                     first_row + row);
      }
      if (index <= previous) {
        return AtRow(Invalid("index ", index, " follows ", previous,
                             "; sort each row's indices and remove repeats"),
                     first_row + row);
      }
      previous = index;
    }
  }
  return cells;
}

}  // namespace

absl::StatusOr<Cells> ViewNumbers(const v1::Numbers& numbers, int64_t count) {
  if (numbers.type() == v1::DATA_TYPE_UNSPECIFIED || !v1::DataType_IsValid(numbers.type())) {
    return Invalid("type ", numbers.type(), " is not a DataType; say how the values are stored");
  }
  Cells cells{.type = static_cast<DataType>(numbers.type()), .codes = numbers.codes()};
  RETURN_IF_ERROR(CheckSize("values", numbers.values(), count, SizeOf(cells.type)));
  cells.values = numbers.values().data();
  if (!numbers.validity().empty()) {
    RETURN_IF_ERROR(CheckSize("validity", numbers.validity(), (count + 7) / 8, 1));
    cells.validity = numbers.validity().data();
  }
  if (!numbers.sentinel().empty()) {
    RETURN_IF_ERROR(CheckSize("sentinel", numbers.sentinel(), 1, SizeOf(cells.type)));
    cells.has_sentinel = true;
    cells.sentinel = LoadNumber(cells.type, numbers.sentinel().data(), 0);
  }
  return cells;
}

absl::Status CheckTextSize(size_t bytes) {
  if (bytes <= kMaxTextBytes) return absl::OkStatus();
  return Invalid("the text is ", bytes, " bytes long, and the limit is ", kMaxTextBytes);
}

absl::StatusOr<Cells> ViewText(const v1::Text& text, int64_t rows, int64_t first_row) {
  Cells cells{
      .layout = Layout::kText, .values = text.values().data(), .offsets = text.offsets().data()};
  if (text.indices().empty()) {
    RETURN_IF_ERROR(CheckStrings(text, rows, first_row));
    return cells;
  }
  const int64_t strings = std::max<int64_t>(std::ssize(text.offsets()) / 4 - 1, 0);
  RETURN_IF_ERROR(CheckStrings(text, strings, std::nullopt));
  RETURN_IF_ERROR(CheckSize("indices", text.indices(), rows, 4));
  cells.indices = text.indices().data();
  cells.dictionary_size = strings;
  for (int64_t row = 0; row < rows; ++row) {
    if (const auto index = LoadAt<int32_t>(cells.indices, row); index < -1 || index >= strings) {
      return AtRow(Invalid("index ", index, " is outside the dictionary of ",
                           Count(strings, "string"), "; use -1 for missing"),
                   first_row + row);
    }
  }
  return cells;
}

absl::StatusOr<Cells> ViewColumn(const v1::Column& column, int64_t rows, int64_t first_row) {
  if (column.has_numbers()) return ViewNumbers(column.numbers(), rows);
  if (column.has_text()) return ViewText(column.text(), rows, first_row);
  return Invalid("it has no cells; set numbers or text");
}

absl::StatusOr<Cells> ViewBlock(const v1::Block& block, int64_t rows, int64_t first_row,
                                bool absent_is_zero) {
  const int64_t cells_in_all =
      std::min<uint64_t>(static_cast<uint64_t>(rows) * block.width(), INT64_MAX);
  if (!block.has_dense() && !block.has_sparse()) {
    return Invalid("it has no cells; set dense or sparse");
  }
  ASSIGN_OR_RETURN(Cells cells, block.has_dense() ? ViewNumbers(block.dense(), cells_in_all)
                                                  : ViewSparse(block.sparse(), rows, first_row,
                                                               block.width(), absent_is_zero));
  cells.width = block.width();
  return cells;
}

absl::StatusOr<Vocabulary> FromMessage(const v1::Vocabulary& message) {
  const int lists = !message.texts().empty() + !message.integers().empty() +
                    !message.reals().empty() + !message.booleans().empty();
  if (lists > 1) {
    return Invalid("a vocabulary holds only one of texts, integers, reals and booleans");
  }
  if (lists == 0 || !message.texts().empty()) {
    return Vocabulary::OfTexts({message.texts().begin(), message.texts().end()});
  }
  std::vector<Number> numbers;
  for (const int64_t integer : message.integers()) numbers.push_back(FromInteger(integer));
  for (const double real : message.reals()) numbers.push_back(FromReal(real));
  for (const bool flag : message.booleans()) numbers.push_back(FromInteger(flag));
  using enum Vocabulary::Type;
  const auto type = !message.reals().empty()     ? kReal
                    : message.booleans().empty() ? kInteger
                                                 : kBool;
  return Vocabulary::OfNumbers(type, std::move(numbers));
}

v1::Vocabulary ToMessage(const Vocabulary& vocabulary) {
  v1::Vocabulary message;
  for (const std::string& text : vocabulary.texts()) message.add_texts(text);
  for (const Number& number : vocabulary.numbers()) {
    if (vocabulary.type() == Vocabulary::Type::kInteger) message.add_integers(number.integer);
    if (vocabulary.type() == Vocabulary::Type::kReal) message.add_reals(number.real);
    if (vocabulary.type() == Vocabulary::Type::kBool) message.add_booleans(number.integer != 0);
  }
  return message;
}

absl::StatusOr<Rules> FromMessage(const v1::ColumnRules& message, const Column& column) {
  Rules rules = column.rules;
  for (const auto& [given, policy] : {std::pair(message.missing(), &rules.missing),
                                      {message.unseen(), &rules.unseen},
                                      {message.out_of_range(), &rules.out_of_range}}) {
    if (!v1::ColumnRules::Policy_IsValid(given)) return Invalid(given, " is not a policy");
    if (given != v1::ColumnRules::POLICY_UNSPECIFIED) *policy = static_cast<Policy>(given - 1);
  }
  if (message.has_min()) rules.low = message.min();
  if (message.has_max()) rules.high = message.max();
  const bool has_range = message.has_min() || message.has_max();
  if (has_range != (message.out_of_range() != v1::ColumnRules::POLICY_UNSPECIFIED)) {
    return Invalid(has_range ? R"(a range needs "out_of_range": "POLICY_FLAG" or "POLICY_REJECT")"
                             : "out_of_range needs a range; give min or max");
  }
  if (!(rules.low <= rules.high)) return Invalid("a range's min must be no more than its max");
  if (has_range && (column.takes_text() || column.vocabulary != nullptr)) {
    return Invalid("categories have no range");
  }
  if (rules.unseen != Policy::kAllow && column.vocabulary == nullptr) {
    return Invalid("the column has no vocabulary, so nothing in it can be told to be unseen");
  }
  if (column.float32) {
    std::tie(rules.low, rules.high) =
        std::pair(RoundToFloat32(rules.low), RoundToFloat32(rules.high));
  }
  return rules;
}

v1::ColumnRules ToMessage(const Rules& rules) {
  const auto policy = [](Policy own) {
    return static_cast<v1::ColumnRules::Policy>(static_cast<int>(own) + 1);
  };
  v1::ColumnRules message;
  message.set_missing(policy(rules.missing));
  message.set_unseen(policy(rules.unseen));
  if (rules.out_of_range != Policy::kAllow) message.set_out_of_range(policy(rules.out_of_range));
  if (std::isfinite(rules.low)) message.set_min(rules.low);
  if (std::isfinite(rules.high)) message.set_max(rules.high);
  return message;
}

std::string CellText(const Cells& cells, int64_t row, uint32_t position) {
  if (cells.layout == Layout::kText) {
    const Bytes text = ReadText(cells, row);
    return std::string(std::string_view(text.data, text.size));
  }
  return ExactText(ReadNumber(cells, row, position));
}

}  // namespace understory
