// Converts between typed values and the raw byte buffers of protobuf messages.
#pragma once

#include <ranges>
#include <span>
#include <string>
#include <string_view>

namespace understory {

template <std::ranges::contiguous_range Values>
std::string_view AsBytes(const Values& values) {
  return {reinterpret_cast<const char*>(std::ranges::data(values)),
          std::ranges::size(values) * sizeof(std::ranges::range_value_t<Values>)};
}

template <typename T>
void AppendBytes(T value, std::string& buffer) {
  buffer.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

// Views a buffer as an array of T, which must be the type that the .proto file gives for it.
template <typename T>
std::span<const T> View(const std::string& buffer) {
  return {reinterpret_cast<const T*>(buffer.data()), buffer.size() / sizeof(T)};
}

}  // namespace understory
