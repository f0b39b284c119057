// JSON Lines: one flat object on each line. Numbers are kept as text, so wide ids stay exact.

#include <vector>

#include "absl/strings/ascii.h"
#include "client/files/row_readers.h"
#include "client/files/table_layout.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "rapidjson/error/en.h"
#include "rapidjson/memorystream.h"
#include "rapidjson/reader.h"

namespace understory {
namespace {

// The members of one object, as text. What is nested is passed over, and leaves no value.
struct Members : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Members> {
  bool Set(std::string_view text) {
    if (depth == 1) values.back() = text;
    return depth > 0;
  }
  bool Null() { return Set(""); }
  bool Bool(bool flag) { return Set(flag ? "true" : "false"); }
  bool String(const char* text, size_t size, bool /*copy*/) { return Set({text, size}); }
  bool Key(const char* text, size_t size, bool /*copy*/) {
    if (depth != 1) return true;
    keys.emplace_back(text, size);
    values.emplace_back();
    return true;
  }
  bool StartObject() { return ++depth > 0; }
  bool EndObject(size_t /*size*/) { return --depth >= 0; }
  bool StartArray() { return depth++ > 0; }
  bool EndArray(size_t /*size*/) { return --depth >= 0; }

  int depth = 0;
  std::vector<std::string> keys;
  std::vector<std::optional<std::string>> values;
};

class JsonLinesReader final : public RowReader {
 public:
  JsonLinesReader(TextInput& input, const v1::Model& model, BatchWriter& writer)
      : input_(input), model_(model), writer_(writer) {}

  absl::StatusOr<bool> Fill() override {
    for (std::string_view line; !writer_.full();) {
      ASSIGN_OR_RETURN(const bool more, input_.ReadLine(line));
      if (!more) return false;
      if (!absl::StripAsciiWhitespace(line).empty())
        RETURN_IF_ERROR(At(AddRow(line), "line ", input_.line_number()));
    }
    return true;
  }

  v1::Batch Take() override { return writer_.Take(); }

 private:
  absl::Status AddRow(std::string_view line) {
    constexpr unsigned kFlags = rapidjson::kParseIterativeFlag | rapidjson::kParseNanAndInfFlag |
                                rapidjson::kParseNumbersAsStringsFlag;
    Members members;
    rapidjson::MemoryStream stream(line.data(), line.size());
    if (const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, members);
        result.IsError()) {
      if (result.Code() == rapidjson::kParseErrorTermination)
        return Invalid("each line must be one JSON object");
      return Invalid("it is not one whole JSON object: ",
                     rapidjson::GetParseError_En(result.Code()));
    }
    if (members.keys != keys_ || member_of_.empty()) {
      ASSIGN_OR_RETURN(member_of_, MatchNames(members.keys, model_));
      keys_ = members.keys;
    }
    for (size_t i = 0; i < member_of_.size(); ++i) {
      const std::optional<std::string>& value = members.values[member_of_[i]];
      if (!value)
        return Invalid("column ", Quote(model_.columns(i).name()),
                       ": a cell cannot be a list or an object");
      RETURN_IF_ERROR(writer_.Add(i, *value));
    }
    writer_.EndRow();
    return absl::OkStatus();
  }

  TextInput& input_;
  const v1::Model& model_;
  BatchWriter& writer_;
  std::vector<std::string> keys_;  // Those of the last line, which the next probably repeats.
  std::vector<size_t> member_of_;
};

}  // namespace

std::unique_ptr<RowReader> OpenJsonLines(TextInput& input, const v1::Model& model,
                                         BatchWriter& writer) {
  return std::make_unique<JsonLinesReader>(input, model, writer);
}

}  // namespace understory
