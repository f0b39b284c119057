// Reads rows that are flat JSON objects, either one after another as in JSON Lines or in an array.
// Numbers are kept as text, so that wide ids stay exact.
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "client/files/column_names.h"
#include "client/files/row_readers.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "rapidjson/error/en.h"
#include "rapidjson/memorystream.h"
#include "rapidjson/reader.h"

namespace understory {
namespace {

// A RapidJSON handler that collects one object's members. A number is kept as its text. A nested
// list or object gets no value, and can be read only through Source.
struct Members : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Members> {
  using Value = std::variant<std::monostate, std::nullptr_t, bool, std::string>;

  bool Set(Value value) {
    if (depth == 1) {
      values.back() = std::move(value);
      sources.back().second = stream->Tell();
    }
    return depth > 0;
  }
  bool Null() { return Set(nullptr); }
  bool Bool(bool flag) { return Set(flag); }
  bool String(const char* text, size_t size, bool /*copy*/) { return Set(std::string(text, size)); }
  bool Key(const char* text, size_t size, bool /*copy*/) {
    if (depth != 1) return true;
    keys.emplace_back(text, size);
    values.emplace_back();
    sources.emplace_back(stream->Tell(), 0);
    return true;
  }
  bool StartObject() { return ++depth > 0; }
  bool EndObject(size_t /*size*/) {
    if (depth == 2 && !sources.empty()) sources.back().second = stream->Tell() + 1;
    return --depth >= 0;
  }
  bool StartArray() { return ++depth > 0; }
  bool EndArray(size_t size) { return EndObject(size); }

  // Returns a member's value as the file spells it.
  std::string_view Source(size_t member) const {
    const auto [after_key, end] = sources[member];
    const std::string_view rest = object.substr(after_key, end - after_key);
    return absl::StripAsciiWhitespace(rest.substr(rest.find(':') + 1));
  }

  const rapidjson::MemoryStream* stream = nullptr;  // While it is parsed.
  std::string_view object;
  int depth = 0;
  std::vector<std::string> keys;
  std::vector<Value> values;
  std::vector<std::pair<size_t, size_t>> sources;  // Where each key ends, and where its value does.
};

// Reads the object that `text` starts with, and returns its length. OUT_OF_RANGE if the text may
// just end too soon.
absl::StatusOr<size_t> ParseObject(std::string_view text, Members& members) {
  constexpr unsigned kFlags = rapidjson::kParseIterativeFlag | rapidjson::kParseNanAndInfFlag |
                              rapidjson::kParseNumbersAsStringsFlag |
                              rapidjson::kParseStopWhenDoneFlag;
  if (!text.starts_with('{')) {
    return Invalid("each row must be a JSON object, with the columns as its keys");
  }
  members = {};
  rapidjson::MemoryStream stream(text.data(), text.size());
  members.stream = &stream;
  members.object = text;
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, members);
  members.stream = nullptr;
  if (!result.IsError()) return stream.Tell();
  const bool at_last_line = text.find('\n', result.Offset()) == std::string_view::npos;
  return absl::Status(
      at_last_line ? absl::StatusCode::kOutOfRange : absl::StatusCode::kInvalidArgument,
      absl::StrCat("the object is cut short or is not JSON: ",
                   rapidjson::GetParseError_En(result.Code())));
}

class JsonReader final : public RowReader {
 public:
  JsonReader(TextInput& input, const v1::Model& model, BatchWriter& writer,
             std::span<const std::string> keep)
      : input_(input), model_(model), writer_(writer), keep_(keep) {}

  absl::StatusOr<bool> Fill() override {
    while (!writer_.full()) {
      ASSIGN_OR_RETURN(const bool more, FindObject());
      if (!more) return false;
      const int64_t line = input_.line_number() + 1;
      if (const absl::Status status = AddRow(); !status.ok()) {
        return At(status, "line ", line, in_array_ ? absl::StrCat(", record ", records_ + 1) : "");
      }
      ++records_;
    }
    return true;
  }

  FileRows Take() override { return {writer_.Take(), writer_.TakeKept()}; }

 private:
  // Passes over spaces, and an array's brackets and commas. False at the end of the file.
  absl::StatusOr<bool> FindObject() {
    for (;;) {
      ASSIGN_OR_RETURN(const std::string_view text, input_.Peek(2));
      if (text.empty() && in_array_) {
        return Invalid("its array is never closed, so it is truncated");
      }
      if (text.empty()) return false;
      if (text[0] == (in_array_ ? ']' : '[')) {
        in_array_ = !in_array_;
      } else if (!absl::ascii_isspace(text[0]) && !(in_array_ && text[0] == ',')) {
        return true;
      }
      input_.Skip(text.starts_with("\r\n") ? 2 : 1);
    }
  }

  absl::Status ReadObject(Members& members) {
    for (size_t wanted = 1;;) {
      ASSIGN_OR_RETURN(const std::string_view text, input_.Peek(wanted));
      const absl::StatusOr<size_t> length = ParseObject(text, members);
      if (length.ok()) {
        input_.Skip(*length);
        return absl::OkStatus();
      }
      if (!absl::IsOutOfRange(length.status()) || text.size() < wanted) {
        return Invalid(length.status().message());
      }
      if (text.size() > TextInput::kLongestLine) {
        return Invalid("the object is not JSON, or is longer than the limit of 64 MiB");
      }
      wanted = 2 * text.size();
    }
  }

  absl::Status AddCell(int column, const Members::Value& value) {
    if (const auto* text = std::get_if<std::string>(&value)) return writer_.AddText(column, *text);
    if (const bool* flag = std::get_if<bool>(&value)) return writer_.AddBool(column, *flag);
    if (std::holds_alternative<std::nullptr_t>(value)) return writer_.Add(column, "");
    return Invalid("column ", Quote(model_.columns(column).name()),
                   ": a cell cannot be a list or an object");
  }

  void Keep(size_t column, const Members& members) {
    const std::string_view source = members.Source(kept_members_[column]);
    const Members::Value& value = members.values[kept_members_[column]];
    if (source == "null" || source == "NaN") return writer_.Keep(column, {});
    const std::string* text = std::get_if<std::string>(&value);
    if (text != nullptr && (source.starts_with('"') || !absl::ascii_isdigit(source.back()))) {
      // An escape can spell half of a character.
      return writer_.Keep(column, {TextCell::kText, IsUtf8(*text) ? *text : Printable(*text)});
    }
    writer_.Keep(column, {TextCell::kJson, absl::StrReplaceAll(source, {{"\n", ""}, {"\r", ""}})});
  }

  absl::Status AddRow() {
    Members members;
    RETURN_IF_ERROR(ReadObject(members));
    if (members.keys != keys_ || member_of_.empty()) {
      ASSIGN_OR_RETURN(member_of_, MatchNames(members.keys, model_));
      ASSIGN_OR_RETURN(kept_members_, MatchKept(members.keys, keep_));
      keys_ = members.keys;
    }
    for (size_t i = 0; i < member_of_.size(); ++i) {
      RETURN_IF_ERROR(AddCell(i, members.values[member_of_[i]]));
    }
    for (size_t i = 0; i < keep_.size(); ++i) Keep(i, members);
    writer_.EndRow();
    return absl::OkStatus();
  }

  TextInput& input_;
  const v1::Model& model_;
  BatchWriter& writer_;
  const std::span<const std::string> keep_;
  bool in_array_ = false;
  int64_t records_ = 0;
  std::vector<std::string> keys_;  // Those of the last object, which the next probably repeats.
  std::vector<size_t> member_of_;
  std::vector<size_t> kept_members_;
};

}  // namespace

std::unique_ptr<RowReader> OpenJson(TextInput& input, const v1::Model& model, BatchWriter& writer,
                                    const FileOptions& options) {
  return std::make_unique<JsonReader>(input, model, writer, options.keep);
}

absl::StatusOr<std::vector<std::string>> FirstKeys(std::string_view sample) {
  sample = absl::StripPrefix(absl::StripLeadingAsciiWhitespace(sample), "[");
  Members members;
  RETURN_IF_ERROR(At(ParseObject(absl::StripLeadingAsciiWhitespace(sample), members).status(),
                     "its first object"));
  return std::move(members.keys);
}

}  // namespace understory
