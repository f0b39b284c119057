// Converts callers' labels to targets: for each row, the value that each output should predict.
#include <algorithm>
#include <cmath>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/bytes.h"
#include "models/batch/extras.h"
#include "models/batch/row_error.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

constexpr int64_t kMostTargets = 1 << 26;

std::optional<double> NumberIn(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (const std::optional<bool> flag = ParseBool(text)) return *flag ? 1 : 0;
  return ParseDouble(text);
}

class LabelReader {
 public:
  LabelReader(const Cells& labels, std::span<const std::string> classes)
      : labels_(labels), classes_(classes) {
    for (size_t i = 0; i < classes.size(); ++i) {
      by_name_.emplace(classes[i], i);
      if (const std::optional<double> number = NumberIn(classes[i])) by_number_.emplace(*number, i);
    }
  }

  absl::StatusOr<double> NumberAt(int64_t row, uint32_t position) const {
    const std::optional<double> number = Read(row, position);
    if (number && std::isfinite(*number)) return *number;
    return LabelError(row, position, "a finite number");
  }

  absl::StatusOr<int64_t> ClassAt(int64_t row) const {
    if (labels_.layout == Layout::kText) {
      const auto found = by_name_.find(TextAt(row));
      if (found != by_name_.end()) return found->second;
    }
    const double number = Read(row, 0).value_or(kMissing);
    if (by_number_.empty() || labels_.codes) {
      const Number position = FromReal(number);
      if (position.is_integer && number >= 0 && position.integer < std::ssize(classes_)) {
        return position.integer;
      }
    } else if (const auto found = by_number_.find(number); found != by_number_.end()) {
      return found->second;
    }
    const auto quote = [](std::string* out, const std::string& name) { *out += Quote(name); };
    const auto listed = classes_.first(std::min<size_t>(classes_.size(), 5));
    return LabelError(row, 0,
                      absl::StrCat("one of the classes: ", absl::StrJoin(listed, ", ", quote),
                                   classes_.size() > 5 ? ", ..." : ""));
  }

 private:
  std::string_view TextAt(int64_t row) const {
    const Bytes text = ReadText(labels_, row);
    return {text.data, text.size};
  }

  std::optional<double> Read(int64_t row, uint32_t position) const {
    if (labels_.layout == Layout::kText) return NumberIn(TextAt(row));
    return ReadNumber(labels_, row, position).real;
  }

  absl::Status LabelError(int64_t row, uint32_t position, std::string_view wanted) const {
    const std::string text = CellText(labels_, row, position);
    return text.empty() ? Invalid("it is missing; leave out the rows that have none")
                        : Invalid(Quote(text), " is not ", wanted);
  }

  const Cells& labels_;
  const std::span<const std::string> classes_;
  absl::flat_hash_map<std::string_view, int64_t> by_name_;
  absl::flat_hash_map<double, int64_t> by_number_;
};

absl::Status AppendTargets(const LabelReader& reader, bool is_class, bool are_probabilities,
                           int64_t outputs, int64_t row, std::string& targets) {
  if (is_class) {
    ASSIGN_OR_RETURN(const int64_t index, reader.ClassAt(row));
    for (int64_t i = 0; i < outputs; ++i) {
      AppendBytes<double>(index == (outputs == 1 ? 1 : i) ? 1 : 0, targets);
    }
    return absl::OkStatus();
  }
  for (int64_t i = 0; i < outputs; ++i) {
    ASSIGN_OR_RETURN(const double value, reader.NumberAt(row, i));
    if (are_probabilities && (value < 0 || value > 1)) {
      return Invalid(FormatNumber(value), " is not a probability");
    }
    AppendBytes(value, targets);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ResolveLabels(std::span<const std::string> classes, int64_t outputs, int64_t first_row,
                           Rows& rows) {
  if (!rows.extras.labels) return absl::OkStatus();
  const Cells& labels = *rows.extras.labels;
  const bool is_class = !classes.empty() && labels.width == 1;
  if (!is_class && labels.width != outputs) {
    return Invalid("labels: the model has ", outputs, " outputs, so a row needs a number for each");
  }
  if (rows.count * outputs > kMostTargets) {
    return Invalid("labels: rows times outputs may be 2^26 in one request; send fewer rows");
  }
  const LabelReader reader(labels, classes);
  std::string& targets = rows.converted.emplace_front();
  for (int64_t row = 0; row < rows.count; ++row) {
    RETURN_IF_ERROR(AtRow(AppendTargets(reader, is_class, !classes.empty(), outputs, row, targets),
                          first_row + row, ErrorKind::kUnreadable, ", label"));
  }
  rows.extras.targets = {.width = static_cast<uint32_t>(outputs), .values = targets.data()};
  return absl::OkStatus();
}

}  // namespace understory
