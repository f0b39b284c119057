// Converts the columns that a model reads, and those that hold its answers.
#include <cmath>

#include "arrow/compute/api.h"
#include "arrow/util/bitmap_generate.h"
#include "client/arrow/arrays.h"

namespace understory {
namespace {

template <typename Type>
auto CastTo(const Array& array) {
  using Traits = arrow::TypeTraits<Type>;
  return std::static_pointer_cast<typename Traits::ArrayType>(
      OrThrow(arrow::compute::Cast(*array, Traits::type_singleton())));
}

template <typename Type>
PlainColumn NumbersOf(const Array& array) {
  using Number = Type::c_type;
  const auto typed = CastTo<Type>(array);
  std::vector<Number> numbers(typed->raw_values(), typed->raw_values() + typed->length());
  std::string validity;
  for (int64_t row = 0; typed->null_count() > 0 && row < typed->length(); ++row) {
    if constexpr (std::is_floating_point_v<Number>) {
      if (typed->IsNull(row)) numbers[row] = NAN;
    } else {
      if (row % 8 == 0) validity += '\0';
      validity.back() |= static_cast<char>(int{typed->IsValid(row)} << row % 8);
    }
  }
  return {.cells = std::move(numbers), .validity = std::move(validity)};
}

// A file's dictionary may be far larger than a batch, so only the entries in use are copied.
PlainColumn TextOf(const arrow::DictionaryArray& encoded) {
  const auto strings = CastTo<arrow::StringType>(encoded.dictionary());
  const auto indices = CastTo<arrow::Int32Type>(encoded.indices());
  std::vector<int32_t> entries(strings->length(), -1);
  TextCells cells;
  cells.indices.assign(indices->length(), -1);
  for (int64_t row = 0; row < indices->length(); ++row) {
    if (indices->IsNull(row)) continue;
    const int32_t index = indices->Value(row);
    if (entries.at(index) < 0 && strings->IsValid(index)) {
      entries[index] = cells.kinds.size();
      cells.Add({TextCell::kText, strings->GetView(index)});
    }
    cells.indices[row] = entries[index];
  }
  return {.cells = std::move(cells)};
}

PlainColumn SecondsOf(Array array) {
  if (array->type_id() != arrow::Type::TIMESTAMP) {
    array = OrThrow(arrow::compute::Cast(*array, arrow::timestamp(arrow::TimeUnit::MILLI)));
  }
  const auto& type = static_cast<const arrow::TimestampType&>(*array->type());
  constexpr int64_t kTicks[] = {1, 1'000, 1'000'000, 1'000'000'000};
  const int64_t each = kTicks[type.unit()];
  const auto ticks = CastTo<arrow::Int64Type>(array);
  std::vector<double> seconds(array->length(), NAN);
  for (int64_t row = 0; row < array->length(); ++row) {
    if (ticks->IsNull(row)) continue;
    const auto [quotient, remainder] = std::div(ticks->Value(row), each);
    const double whole = quotient - (remainder < 0 ? 1 : 0);
    const double part = remainder + (remainder < 0 ? each : 0);
    // The last nanosecond of a day must not be rounded into the next.
    seconds[row] = std::fmin(whole + part / each, std::nextafter(whole + 1, -HUGE_VAL));
  }
  const std::string& zone = type.timezone();
  return {.cells = std::move(seconds),
          .is_dates = true,
          .is_zoned = !zone.empty() && zone != "UTC" && zone != "+00:00"};
}

// Whole numbers stay exact, since they may be categories. For the rest, Arrow's direct cast does
// not always give the nearest float.
PlainColumn DecimalsOf(const Array& array) {
  if (static_cast<const arrow::DecimalType&>(*array->type()).scale() == 0) {
    const auto whole = arrow::compute::Cast(*array, arrow::int64());
    if (whole.ok()) return NumbersOf<arrow::Int64Type>(*whole);
  }
  return NumbersOf<arrow::DoubleType>(CastTo<arrow::StringType>(array));
}

bool IsText(arrow::Type::type type) {
  return arrow::is_base_binary_like(type) || arrow::is_binary_view_like(type);
}

template <typename IsPresent>
std::shared_ptr<arrow::Buffer> Bitmap(int64_t rows, const IsPresent& is_present) {
  std::shared_ptr<arrow::Buffer> bits = OrThrow(arrow::AllocateEmptyBitmap(rows));
  int64_t row = 0;
  arrow::internal::GenerateBitsUnrolled(bits->mutable_data(), 0, rows,
                                        [&] { return is_present(row++); });
  return bits;
}

template <typename Number>
Array Wrap(const std::vector<Number>& numbers) {
  return std::make_shared<typename arrow::CTypeTraits<Number>::ArrayType>(
      numbers.size(), arrow::Buffer::Wrap(numbers),
      Bitmap(numbers.size(), [&](int64_t row) { return !std::isnan(numbers[row]); }));
}

// The entries are copied, since Parquet's writer holds on to a dictionary.
Array Wrap(const TextCells& cells) {
  const auto entries = std::make_shared<arrow::StringArray>(
      cells.kinds.size(), arrow::Buffer::FromVector(cells.offsets),
      arrow::Buffer::FromString(cells.bytes),
      Bitmap(cells.kinds.size(), [&](int64_t i) { return cells.kinds[i] != TextCell::kMissing; }));
  if (cells.indices.empty()) return entries;
  const auto indices = std::make_shared<arrow::Int32Array>(
      cells.indices.size(), arrow::Buffer::Wrap(cells.indices),
      Bitmap(cells.indices.size(), [&](int64_t row) { return cells.indices[row] >= 0; }));
  return std::make_shared<arrow::DictionaryArray>(arrow::dictionary(arrow::int32(), arrow::utf8()),
                                                  indices, entries);
}

}  // namespace

PlainColumn ToPlain(Array array) {
  using enum arrow::Type::type;
  const arrow::Type::type type = array->type_id();
  if (IsText(type)) {
    return ToPlain(
        OrThrow(arrow::compute::DictionaryEncode(CastTo<arrow::StringType>(array))).make_array());
  }
  if (type == DICTIONARY) {
    const auto& encoded = static_cast<const arrow::DictionaryArray&>(*array);
    if (IsText(encoded.dictionary()->type_id())) return TextOf(encoded);
    return ToPlain(OrThrow(arrow::compute::Take(*encoded.dictionary(), *encoded.indices())));
  }
  if (type == TIMESTAMP || type == DATE32 || type == DATE64) return SecondsOf(std::move(array));
  if (arrow::is_decimal(type)) return DecimalsOf(array);
  if (type == BOOL) return NumbersOf<arrow::UInt8Type>(array);
  if (type == UINT64) return NumbersOf<arrow::UInt64Type>(array);
  if (arrow::is_integer(type)) return NumbersOf<arrow::Int64Type>(array);
  if (type == FLOAT || type == HALF_FLOAT) return NumbersOf<arrow::FloatType>(array);
  if (type == DOUBLE || type == NA) return NumbersOf<arrow::DoubleType>(array);
  throw std::runtime_error(absl::StrCat("its type is ", array->type()->ToString(),
                                        "; save it as numbers, text or dates"));
}

Array FromPlain(const PlainColumn& column) {
  return std::visit([](const auto& cells) { return Wrap(cells); }, column.cells);
}

}  // namespace understory
