// Typed values as the raw buffers of the wire.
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

// A reply's buffer as the type that its comment gives.
template <typename T>
std::span<const T> View(const std::string& buffer) {
  return {reinterpret_cast<const T*>(buffer.data()), buffer.size() / sizeof(T)};
}

}  // namespace understory
