#include "kernels/fit/tally.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "kernels/plan/bins.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/row_error.h"
#include "models/batch/schema.h"

namespace understory {
namespace {

using Type = Tally::Type;

constexpr std::string_view kFinite = " is not finite; make it missing or a number";

struct Parsed {
  Type type = Type::kText;
  Number number;
};

// 007 and a 30-digit id are identifiers: parsing them as numbers would lose digits.
bool IsId(std::string_view text, const Parsed& parsed) {
  const bool all_digits = std::ranges::all_of(text, absl::ascii_isdigit);
  return all_digits && text.size() > 1 && (text[0] == '0' || parsed.type != Type::kInteger);
}

Parsed Parse(std::string_view text) {
  if (const std::optional<bool> flag = ParseBool(text)) return {Type::kBool, FromInteger(*flag)};
  if (const std::optional<int64_t> integer = ParseInteger(text)) {
    return {text.find('.') == text.npos ? Type::kInteger : Type::kReal, FromInteger(*integer)};
  }
  if (const std::optional<double> real = ParseDouble(text)) return {Type::kReal, FromReal(*real)};
  return {};
}

// Such as 12.5%, $1,200, (12.5), 12.5- or 1.234,50 €, or with a typographer's minus.
bool IsNumberWithSymbols(std::string_view text) {
  if (std::ranges::none_of(text, absl::ascii_isdigit)) return false;
  std::string rest(text);
  for (const std::string_view symbol :
       {"%",      "\u2030", "US$",    "R$",  "$",      "\u20ac", "\u00a3", "\u00a5",
        "\u20b9", "\u20a9", "\u20bd", "USD", "EUR",    "GBP",    "CHF",    "kr",
        "(",      ")",      ",",      "'",   "\u2019", " ",      "\u00a0", "\u202f"}) {
    absl::StrReplaceAll({{symbol, ""}}, &rest);
  }
  absl::StrReplaceAll({{"\u2212", "-"}, {"\u2013", "-"}}, &rest);
  if (rest.ends_with('-')) rest.pop_back();
  if (rest == text) return false;
  std::erase(rest, '.');
  return ParseDouble(rest).has_value();
}

bool Before(const Number& a, const Number& b) {
  return a.real != b.real ? a.real < b.real : a.integer < b.integer;
}

// The fast path for dense numbers. Returns false, having added nothing, if any cell is infinite.
template <typename T>
bool AddPlain(const Cells& cells, uint32_t position, std::span<const uint32_t> rows,
              std::vector<int64_t>& keys, int64_t& missing) {
  const size_t before = keys.size();
  keys.resize(before + rows.size());
  int64_t* next = keys.data() + before;
  bool finite = true;
  for (const int64_t row : rows) {
    const T value = LoadAt<T>(cells.values, row * cells.width + position);
    if constexpr (std::is_integral_v<T>) {
      *next++ = value;
    } else {
      *next = OrderKey(value);
      next += !std::isnan(value);
      finite &= !std::isinf(value);
    }
  }
  keys.resize(finite ? next - keys.data() : before);
  if (finite) missing += rows.size() - (keys.size() - before);
  return finite;
}

}  // namespace

int64_t Tally::rows() const { return std::accumulate(counts.begin(), counts.end(), missing); }

absl::Status ColumnTally::Keys::Count(Counter& counter) {
  if (waiting.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::vector<KeyCount> more, counter.CountKeys(waiting));
  waiting.clear();
  std::vector<KeyCount> merged(counted.size() + more.size());
  std::ranges::merge(counted, more, merged.begin(), {}, &KeyCount::key, &KeyCount::key);
  size_t last = 0;
  for (size_t i = 1; i < merged.size(); ++i) {
    if (merged[i].key == merged[last].key) {
      merged[last].count += merged[i].count;
    } else {
      merged[++last] = merged[i];
    }
  }
  merged.resize(last + 1);
  counted = std::move(merged);
  return absl::OkStatus();
}

int64_t ColumnTally::Bytes() const {
  int64_t bytes = 2 * text_bytes_ + 200 * texts_.size();
  for (const Keys* keys : {&integers_, &reals_}) {
    bytes += 8 * keys->waiting.capacity() + 96 * keys->counted.size();
  }
  return bytes;
}

absl::Status ColumnTally::Add(const Cells& cells, uint32_t position, std::span<const uint32_t> rows,
                              int64_t rows_before, Counter& counter) {
  if (cells.layout == Layout::kText) return AddTexts(cells, rows, rows_before, counter);
  if (cells.codes) {
    return Invalid("column ", Quote(name_),
                   ": there are no codes before a fit; send the categories");
  }
  while (!rows.empty()) {
    const size_t take = std::min(rows.size(), backlog_);
    RETURN_IF_ERROR(AddNumbers(cells, position, rows.first(take), rows_before));
    rows = rows.subspan(take);
    for (Keys* keys : {&integers_, &reals_}) {
      // Letting the backlog grow with the counts keeps the total cost of the merges linear.
      if (keys->waiting.size() < std::max(backlog_, keys->counted.size() / 2)) continue;
      RETURN_IF_ERROR(keys->Count(counter));
    }
  }
  return absl::OkStatus();
}

absl::Status ColumnTally::AddTexts(const Cells& cells, std::span<const uint32_t> rows,
                                   int64_t rows_before, Counter& counter) {
  ASSIGN_OR_RETURN(const std::vector<TextCount> counts, counter.CountTexts(cells, rows));
  for (const auto& [row, count] : counts) {
    const auto text = ReadText(cells, row);
    if (text.size == 0) {
      missing_ += count;
      continue;
    }
    const auto [entry, is_new] =
        texts_.try_emplace(std::string_view(text.data, text.size), Seen{rows_before + row});
    entry->second.count += count;
    entry->second.first_row = std::min(entry->second.first_row, rows_before + row);
    if (is_new) text_bytes_ += text.size;
  }
  return absl::OkStatus();
}

absl::Status ColumnTally::AddNumbers(const Cells& cells, uint32_t position,
                                     std::span<const uint32_t> rows, int64_t rows_before) {
  using enum DataType;
  const bool are_reals = cells.type == kFloat32 || cells.type == kFloat64;
  std::vector<int64_t>& keys = (are_reals ? reals_ : integers_).waiting;
  const size_t before = keys.size();
  const auto add_plain = cells.type == kFloat64   ? AddPlain<double>
                         : cells.type == kFloat32 ? AddPlain<float>
                         : cells.type == kInt64   ? AddPlain<int64_t>
                                                  : nullptr;
  if (cells.layout != Layout::kDense || cells.validity != nullptr || cells.has_sentinel ||
      add_plain == nullptr || !add_plain(cells, position, rows, keys, missing_)) {
    for (const uint32_t row : rows) {
      const Number number = ReadNumber(cells, row, position);
      if (std::isnan(number.real)) {
        ++missing_;
      } else if (are_reals ? std::isinf(number.real) : !number.is_integer) {
        return AtCell(Invalid(FormatNumber(number.real),
                              are_reals ? kFinite : " is above int64; send the column as text"),
                      rows_before + row, name_);
      } else {
        keys.push_back(are_reals ? OrderKey(number.real) : number.integer);
      }
    }
  }
  if (keys.size() == before) return absl::OkStatus();
  only_float32_ &= cells.type == kFloat32;
  number_type_ = std::max(number_type_, are_reals             ? Type::kReal
                                        : cells.type == kBool ? Type::kBool
                                                              : Type::kInteger);
  return absl::OkStatus();
}

absl::StatusOr<Type> ColumnTally::ParseTexts(Text text, std::vector<Entry>& entries) const {
  const bool must_parse = text == Text::kNumbers || number_type_ != Type::kEmpty;
  if (text == Text::kText && !must_parse && !texts_.empty()) return Type::kText;
  Type widest = Type::kEmpty;
  bool has_bools = false;
  const std::pair<const std::string, Seen>* first_bad = nullptr;
  for (const auto& entry : texts_) {
    const std::string_view bare = absl::StripAsciiWhitespace(entry.first);
    const Parsed parsed = bare.empty() ? Parsed{Type::kEmpty} : Parse(bare);
    if (!must_parse && (parsed.type == Type::kText || IsId(bare, parsed))) return Type::kText;
    if (parsed.type == Type::kText || std::isinf(parsed.number.real)) {
      if (first_bad == nullptr || entry.second.first_row < first_bad->second.first_row) {
        first_bad = &entry;
      }
    }
    if (!std::isnan(parsed.number.real)) widest = std::max(widest, parsed.type);
    has_bools |= parsed.type == Type::kBool;
    entries.emplace_back(parsed.number, entry.second.count);
  }
  if (!must_parse && has_bools && widest != Type::kBool) return Type::kText;
  if (first_bad == nullptr) return widest;
  return AtCell(
      Invalid(Quote(first_bad->first),
              ParseDouble(absl::StripAsciiWhitespace(first_bad->first)) ? kFinite
              : text == Text::kNumbers
                  ? " is not a number; leave the cell empty if it is missing"
                  : " is text, but other rows hold numbers; send all as one or the other"),
      first_bad->second.first_row, name_);
}

absl::Status ColumnTally::CheckForMistypedNumbers() const {
  int64_t lead = 0;  // Rows that hold numbers, with symbols or without, minus all other rows.
  size_t distinct_numbers = 0;
  bool has_fraction = false;
  using First = std::pair<int64_t, std::string_view>;  // A row, and its text.
  const First none(INT64_MAX, "");
  First with_symbols = none;
  First word = none;
  for (const auto& [text, seen] : texts_) {
    const std::string_view bare = absl::StripAsciiWhitespace(text);
    const Parsed parsed = Parse(bare);
    const bool is_word = parsed.type == Type::kText && !IsNumberWithSymbols(bare);
    lead += is_word ? -seen.count : seen.count;
    distinct_numbers += !is_word;
    has_fraction |= parsed.type == Type::kReal;
    if (IsId(bare, parsed)) return absl::OkStatus();
    if (parsed.type != Type::kText) continue;
    First& first = is_word ? word : with_symbols;
    first = std::min(first, {seen.first_row, text});
  }
  if (lead <= 0) return absl::OkStatus();
  if (with_symbols != none) {
    return AtCell(Invalid(Quote(with_symbols.second),
                          " is a number with symbols or separators; write it plainly, as -1234.5"),
                  with_symbols.first, name_);
  }
  // A few whole numbers are categories anyway, and a word such as "5+" is one more.
  const bool are_few = !has_fraction && distinct_numbers <= kMostInferredCategories;
  if (word == none || are_few) return absl::OkStatus();
  return AtCell(
      Invalid(Quote(word.second),
              " is not a number, but most of the column is; leave the cell empty if it is missing"),
      word.first, name_);
}

Tally ColumnTally::AsTexts() const {
  Tally tally{.type = Type::kText, .missing = missing_};
  for (const auto& [text, seen] : texts_) tally.texts.push_back(text);
  std::ranges::sort(tally.texts);
  for (const std::string& text : tally.texts) tally.counts.push_back(texts_.at(text).count);
  return tally;
}

absl::StatusOr<Tally> ColumnTally::Finish(Text text, Counter& counter) && {
  std::vector<Entry> entries;
  ASSIGN_OR_RETURN(const Type text_type, ParseTexts(text, entries));
  if (text_type == Type::kText) {
    Tally tally = AsTexts();
    tally.mistyped_numbers = CheckForMistypedNumbers();
    return tally;
  }
  Tally tally{.type = std::max(text_type, number_type_),
              .float32 = only_float32_ && text_type == Type::kEmpty && number_type_ == Type::kReal,
              .missing = missing_};
  std::erase_if(entries, [&](const Entry& entry) {
    if (std::isnan(entry.first.real)) tally.missing += entry.second;
    return std::isnan(entry.first.real);
  });
  std::ranges::sort(entries, Before, &Entry::first);
  for (Keys* keys : {&integers_, &reals_}) {
    RETURN_IF_ERROR(keys->Count(counter));
    const size_t sorted = entries.size();
    entries.reserve(sorted + keys->counted.size());
    for (const auto& [key, count] : keys->counted) {
      entries.emplace_back(keys == &reals_ ? FromReal(FromOrderKey(key)) : FromInteger(key), count);
    }
    *keys = {};
    std::ranges::inplace_merge(entries, entries.begin() + sorted, Before, &Entry::first);
  }
  tally.numbers.reserve(entries.size());
  for (const auto& [number, count] : entries) {
    if (tally.numbers.empty() || Before(tally.numbers.back(), number)) {
      tally.numbers.push_back(number);
      tally.counts.push_back(0);
    }
    tally.counts.back() += count;
  }
  return tally;
}

}  // namespace understory
