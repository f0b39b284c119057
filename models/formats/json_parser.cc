#include "models/formats/json_parser.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "fast_float/fast_float.h"
#include "models/base/text.h"
#include "nlohmann/json.hpp"
#include "rapidjson/error/en.h"
#include "rapidjson/memorystream.h"
#include "rapidjson/reader.h"

namespace understory {
namespace {

constexpr std::string_view kTruncated =
    "the file ends in the middle of its contents, so it is truncated; copy or save it again";

// Builds the tree from either parser's events. A method returns false to stop the parse.
class Builder {
 public:
  explicit Builder(size_t bytes) : input_bytes_(bytes) {}

  bool Number(double number) {
    auto* numbers = open_.empty() ? nullptr : std::get_if<Json::Numbers>(&open_.back().value);
    if (numbers == nullptr) return Add({number});
    numbers->push_back(number);
    return true;
  }

  bool Integer(int64_t integer) {
    constexpr int64_t kExact = int64_t{1} << 53;
    return integer >= -kExact && integer <= kExact ? Number(static_cast<double>(integer))
                                                   : Add({integer});
  }

  bool Add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
      return true;
    }
    if (auto* object = std::get_if<Json::Object>(&open_.back().value)) {
      object->back().value = std::move(value);
      return CountValues(1);
    }
    if (auto* numbers = std::get_if<Json::Numbers>(&open_.back().value)) {
      if (!CountValues(numbers->size())) return false;
      Json::Array array;
      for (const double number : *numbers) array.push_back({number});
      open_.back().value = std::move(array);
    }
    std::get<Json::Array>(open_.back().value).push_back(std::move(value));
    return CountValues(1);
  }

  bool Key(std::string key) {
    std::get<Json::Object>(open_.back().value).push_back({std::move(key)});
    return true;
  }

  bool Open(Json container) {
    if (open_.size() == kMaxJsonNesting) {
      return Stop("its nesting is deeper than the limit of ", kMaxJsonNesting, " levels");
    }
    open_.push_back(std::move(container));
    return true;
  }

  bool Close() {
    Json container = std::move(open_.back());
    open_.pop_back();
    if (auto* numbers = std::get_if<Json::Numbers>(&container.value)) numbers->shrink_to_fit();
    if (auto* object = std::get_if<Json::Object>(&container.value)) {
      constexpr auto kKey = &Json::Member::key;
      std::ranges::sort(*object, {}, kKey);
      const auto twice = std::ranges::adjacent_find(*object, {}, kKey);
      if (twice != object->end()) return Stop("the key ", Quote(twice->key), " appears twice");
    }
    return Add(std::move(container));
  }

  template <typename... Pieces>
  bool Stop(const Pieces&... pieces) {
    status_.Update(Invalid(pieces...));
    return false;
  }

  absl::StatusOr<Json> Result() && {
    if (!status_.ok()) return status_;
    return std::move(root_);
  }

 private:
  // UBJSON can declare any number of empty values in a few bytes, so allow at most one per byte.
  bool CountValues(int64_t values) {
    values_ += values;
    const int64_t limit = std::min(kMaxJsonValues, input_bytes_);
    return values_ <= limit || Stop("it holds more than the limit of ", limit, " values");
  }

  const int64_t input_bytes_;
  int64_t values_ = 0;
  std::vector<Json> open_;
  Json root_;
  absl::Status status_;
};

// Most numbers in model files are float32. Where the nearest double lies exactly between two
// floats, this moves it one place, so that narrowing it later equals reading the text as a float.
double WithoutDoubleRounding(double value, std::string_view text) {
  if ((std::bit_cast<uint64_t>(value) & 0x1fffffff) != 0x10000000) return value;
  float direct = 0;
  fast_float::from_chars(text.data(), text.data() + text.size(), direct);
  return direct == static_cast<float>(value) ? value : std::nextafter(value, double{direct});
}

struct JsonEvents : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonEvents> {
  explicit JsonEvents(Builder& sink) : builder(sink) {}

  bool Null() { return builder.Add({}); }
  bool Bool(bool flag) { return builder.Add({flag}); }
  bool RawNumber(const char* digits, size_t size, bool /*copy*/) {
    const std::string_view text(digits, size);
    const double value = ParseDouble(text).value_or(NAN);
    const auto wide = std::abs(value) >= 0x1p53 ? ParseInteger(text) : std::nullopt;
    return wide ? builder.Integer(*wide) : builder.Number(WithoutDoubleRounding(value, text));
  }
  bool String(const char* text, size_t size, bool /*copy*/) {
    return builder.Add({std::string(text, size)});
  }
  bool Key(const char* text, size_t size, bool /*copy*/) { return builder.Key({text, size}); }
  bool StartObject() { return builder.Open({Json::Object{}}); }
  bool EndObject(size_t /*size*/) { return builder.Close(); }
  bool StartArray() { return builder.Open({Json::Numbers{}}); }
  bool EndArray(size_t /*size*/) { return builder.Close(); }

  Builder& builder;
};

struct UbjsonEvents final : nlohmann::json_sax<nlohmann::json> {
  UbjsonEvents(Builder& sink, size_t bytes) : builder(sink), size(bytes) {}

  bool null() override { return builder.Add({}); }
  bool boolean(bool flag) override { return builder.Add({flag}); }
  bool number_integer(int64_t integer) override { return builder.Integer(integer); }
  bool number_unsigned(uint64_t integer) override {
    return integer >> 63 == 0 ? builder.Integer(integer) : builder.Number(integer);
  }
  bool number_float(double real, const std::string& /*text*/) override {
    return builder.Number(real);
  }
  bool string(std::string& text) override { return builder.Add({std::move(text)}); }
  bool binary(binary_t& /*bytes*/) override { return builder.Stop("it holds raw binary data"); }
  bool key(std::string& text) override { return builder.Key(std::move(text)); }
  bool start_object(size_t /*size*/) override { return builder.Open({Json::Object{}}); }
  bool end_object() override { return builder.Close(); }
  bool start_array(size_t count) override {
    if (count != SIZE_MAX && count > size) return builder.Stop(kTruncated);
    return builder.Open({Json::Numbers{}});
  }
  bool end_array() override { return builder.Close(); }
  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::detail::exception& /*error*/) override {
    return position > size ? builder.Stop(kTruncated)
                           : builder.Stop("the UBJSON is malformed at byte ", position);
  }

  Builder& builder;
  size_t size;
};

}  // namespace

absl::StatusOr<Json> ParseJson(std::string_view text) {
  Builder builder(text.size());
  JsonEvents events(builder);
  rapidjson::MemoryStream stream(text.data(), text.size());
  constexpr unsigned kFlags =
      rapidjson::kParseNanAndInfFlag | rapidjson::kParseNumbersAsStringsFlag;
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, events);
  if (result.IsError() && stream.Tell() >= text.size()) {
    builder.Stop(kTruncated);
  } else if (result.IsError()) {
    builder.Stop("the JSON is malformed at byte ", result.Offset(), ": ",
                 rapidjson::GetParseError_En(result.Code()));
  }
  return std::move(builder).Result();
}

absl::StatusOr<Json> ParseUbjson(std::string_view bytes) {
  Builder builder(bytes.size());
  UbjsonEvents events(builder, bytes.size());
  if (!nlohmann::json::sax_parse(bytes, &events, nlohmann::json::input_format_t::ubjson)) {
    builder.Stop("the UBJSON is malformed");
  }
  return std::move(builder).Result();
}

}  // namespace understory
