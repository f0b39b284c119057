// Fills the raw buffers of a v1::Batch from typed values.
//
//   v1::Batch batch;
//   AddColumn(batch, "age", std::vector<float>{39, 50});
//   AddTextColumn(batch, "sex", {"Male", "Female"});
#pragma once

#include <bit>
#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "models/batch/bytes.h"
#include "understory/v1/batch.pb.h"

namespace understory {

template <typename T>
constexpr v1::DataType DataTypeOf() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
  if (std::is_same_v<T, bool>) return v1::DATA_TYPE_BOOL;
  if (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? v1::DATA_TYPE_FLOAT32 : v1::DATA_TYPE_FLOAT64;
  }
  const int first = std::is_signed_v<T> ? v1::DATA_TYPE_INT8 : v1::DATA_TYPE_UINT8;
  return static_cast<v1::DataType>(first + std::countr_zero(sizeof(T)));
}

template <std::ranges::contiguous_range Values>
v1::Numbers& SetNumbers(v1::Numbers& numbers, const Values& values) {
  numbers.set_type(DataTypeOf<std::ranges::range_value_t<Values>>());
  numbers.set_values(AsBytes(values));
  return numbers;
}

inline void AppendText(std::string_view value, v1::Text& text) {
  if (text.offsets().empty()) AppendBytes<uint32_t>(0, *text.mutable_offsets());
  text.mutable_values()->append(value);
  AppendBytes<uint32_t>(text.values().size(), *text.mutable_offsets());
}

// Each of these also sets the batch's number of rows, and returns the cells that it added.

template <std::ranges::contiguous_range Values>
v1::Numbers& AddColumn(v1::Batch& batch, std::string_view name, const Values& values) {
  batch.set_rows(std::ranges::size(values));
  v1::Column& column = *batch.add_columns();
  column.set_name(name);
  return SetNumbers(*column.mutable_numbers(), values);
}

inline v1::Text& AddTextColumn(v1::Batch& batch, std::string_view name,
                               const std::vector<std::string>& values) {
  batch.set_rows(values.size());
  v1::Column& column = *batch.add_columns();
  column.set_name(name);
  for (const std::string& value : values) AppendText(value, *column.mutable_text());
  return *column.mutable_text();
}

// `values` is a row-major matrix of `width` columns.
template <std::ranges::contiguous_range Values>
v1::Block& AddBlock(v1::Batch& batch, uint32_t width, const Values& values) {
  batch.set_rows(std::ranges::size(values) / width);
  v1::Block& block = *batch.add_blocks();
  block.set_width(width);
  SetNumbers(*block.mutable_dense(), values);
  return block;
}

}  // namespace understory
