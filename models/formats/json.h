// A compact JSON tree for model files, and a cursor that reads it without a check after each
// access. Arrays of numbers, which are nearly all of a model, take 8 bytes an element.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "models/base/status.h"

namespace understory {

struct Json {
  using Numbers = std::vector<double>;
  using Array = std::vector<Json>;
  struct Member;
  using Object = std::vector<Member>;  // Sorted by key.

  // int64_t holds only the integers that a double cannot.
  std::variant<std::monostate, bool, double, int64_t, std::string, Numbers, Array, Object> value;
};

struct Json::Member {
  std::string key;
  Json value;
};

// The end of the error message for any key or value that a reader does not recognise.
inline constexpr std::string_view kUnknownToReader =
    ", which this release does not know and which could change the answers; upgrade Understory, "
    "or train with an earlier release of the library";

// A place in a Json tree. Reading something absent or of the wrong type gives an empty value, and
// records the first such error, with its path, in the status given to the root. That status and the
// tree must outlive the field.
class Field {
 public:
  Field(const Json& root, absl::Status& status) : node_(&root), status_(&status) {}

  // False for an absent member and for null.
  bool exists() const;
  bool is_text() const { return Get<std::string>() != nullptr; }
  bool is_bool() const { return Get<bool>() != nullptr; }
  bool is_array() const { return Get<Json::Array>() != nullptr || Get<Json::Numbers>() != nullptr; }
  bool is_integer() const;

  Field operator[](std::string_view key) const;
  Field operator[](size_t index) const;

  // The length of an array; 0 if it does not exist.
  size_t size() const;
  std::vector<Field> Items() const;

  std::string_view Text() const;
  // These two also take booleans, and numbers written as text.
  double Real() const;
  int64_t Integer(int64_t low = INT64_MIN, int64_t high = INT64_MAX) const;

  // An array of numbers or booleans, of any length or of exactly `count`. After an error it is
  // empty.
  std::vector<double> Reals() const;
  std::vector<double> Reals(size_t count) const;
  std::vector<int32_t> Integers() const;
  std::vector<int32_t> Integers(size_t count) const;

  // Fails if the object has any other key, since an unknown key could change the model's answers.
  void AllowOnly(std::initializer_list<std::string_view> keys) const;

  bool ok() const { return status_->ok(); }

  template <typename... Pieces>
  void Fail(const Pieces&... pieces) const {
    if (ok()) *status_ = Invalid(path_.empty() ? "the document" : path_, " ", pieces...);
  }

 private:
  template <typename T>
  const T* Get() const {
    return node_ == nullptr ? nullptr : std::get_if<T>(&node_->value);
  }
  const double* number() const { return element_ != nullptr ? element_ : Get<double>(); }
  void FailType(std::string_view wanted) const;
  bool HasSize(size_t count) const;

  const Json* node_;
  const double* element_ = nullptr;  // Set instead of node_ within an array of numbers.
  absl::Status* status_;
  std::string path_;
};

}  // namespace understory
