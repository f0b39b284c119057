#include "models/formats/json.h"

#include <algorithm>
#include <cmath>

#include "models/base/text.h"

namespace understory {

bool Field::exists() const {
  return element_ != nullptr || (node_ != nullptr && Get<std::monostate>() == nullptr);
}

bool Field::is_integer() const {
  const double* real = number();
  return real != nullptr ? std::abs(*real) <= 0x1p53 && *real == std::trunc(*real)
                         : Get<int64_t>() != nullptr;
}

Field Field::operator[](std::string_view key) const {
  Field member = *this;
  member.node_ = nullptr;
  member.element_ = nullptr;
  absl::StrAppend(&member.path_, path_.empty() ? "" : ".", key.size() > 40 ? Quote(key) : key);
  if (const auto* object = Get<Json::Object>()) {
    const auto found = std::ranges::lower_bound(*object, key, {}, &Json::Member::key);
    if (found != object->end() && found->key == key) member.node_ = &found->value;
  } else if (exists()) {
    FailType("an object");
  }
  return member;
}

Field Field::operator[](size_t index) const {
  Field item = *this;
  item.node_ = nullptr;
  item.element_ = nullptr;
  absl::StrAppend(&item.path_, "[", index, "]");
  if (index >= size()) return item;
  if (const auto* array = Get<Json::Array>()) item.node_ = &(*array)[index];
  if (const auto* numbers = Get<Json::Numbers>()) item.element_ = &(*numbers)[index];
  return item;
}

size_t Field::size() const {
  if (const auto* array = Get<Json::Array>()) return array->size();
  if (const auto* numbers = Get<Json::Numbers>()) return numbers->size();
  if (exists()) FailType("an array");
  return 0;
}

std::vector<Field> Field::Items() const {
  std::vector<Field> items;
  items.reserve(size());
  for (size_t i = 0; i < size(); ++i) items.push_back((*this)[i]);
  return items;
}

void Field::AllowOnly(std::initializer_list<std::string_view> keys) const {
  const auto* object = Get<Json::Object>();
  if (object == nullptr) return;
  for (const Json::Member& member : *object) {
    if (std::ranges::find(keys, member.key) == keys.end()) {
      return Fail("has ", Quote(member.key), kUnknownToReader);
    }
  }
}

void Field::FailType(std::string_view wanted) const {
  if (!exists()) return Fail("is missing");
  Fail("should be ", wanted);
}

std::string_view Field::Text() const {
  if (const auto* text = Get<std::string>()) return *text;
  FailType("text");
  return {};
}

double Field::Real() const {
  if (const double* real = number()) return *real;
  if (const auto* wide = Get<int64_t>()) return static_cast<double>(*wide);
  if (const auto* flag = Get<bool>()) return *flag;
  if (const auto parsed = is_text() ? ParseDouble(Text()) : std::nullopt) return *parsed;
  FailType("a number");
  return 0;
}

int64_t Field::Integer(int64_t low, int64_t high) const {
  std::optional<int64_t> integer;
  if (const auto* wide = Get<int64_t>()) {
    integer = *wide;
  } else if (is_integer() || is_bool()) {
    integer = static_cast<int64_t>(Real());
  } else if (is_text()) {
    integer = ParseInteger(Text());
  }
  if (integer && *integer >= low && *integer <= high) return *integer;
  if (integer) {
    Fail("is ", *integer, ", which is out of range: it must be from ", low, " to ", high);
  }
  FailType("a whole number");
  return std::clamp<int64_t>(0, low, std::max(low, high));
}

std::vector<double> Field::Reals() const {
  if (const auto* numbers = Get<Json::Numbers>()) return *numbers;
  if (!is_array()) FailType("an array of numbers");
  std::vector<double> reals;
  for (size_t i = 0; i < size() && ok(); ++i) reals.push_back((*this)[i].Real());
  return ok() ? reals : std::vector<double>();
}

std::vector<int32_t> Field::Integers() const {
  std::vector<int32_t> integers;
  integers.reserve(size());
  for (const double real : Reals()) {
    if (!(real >= INT32_MIN && real <= INT32_MAX && real == std::trunc(real))) {
      (*this)[integers.size()].Fail("is ", FormatNumber(real), ", which is not a 32-bit integer");
      return {};
    }
    integers.push_back(static_cast<int32_t>(real));
  }
  return integers;
}

bool Field::HasSize(size_t count) const {
  if (!is_array()) FailType("an array of numbers");
  if (size() != count) Fail("has ", Count(size(), "value"), " where ", count, " are expected");
  return ok();
}

std::vector<double> Field::Reals(size_t count) const {
  return HasSize(count) ? Reals() : std::vector<double>();
}

std::vector<int32_t> Field::Integers(size_t count) const {
  return HasSize(count) ? Integers() : std::vector<int32_t>();
}

}  // namespace understory
