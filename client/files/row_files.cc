#include "client/files/row_files.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "client/files/table_layout.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

constexpr size_t kSampleBytes = 1 << 18;

// Returns the start of the file in whole lines, and at least a few of them.
absl::StatusOr<std::string_view> Sample(TextInput& input) {
  for (size_t bytes = kSampleBytes;; bytes *= 4) {
    ASSIGN_OR_RETURN(const std::string_view text, input.Peek(bytes));
    if (text.size() < bytes) return text;
    if (text.starts_with("[{") && absl::StrContains(text, "},")) return text;  // All on one line.
    const std::string_view lines = text.substr(0, text.find_last_of("\r\n") + 1);
    const auto ends = std::ranges::count(lines, '\n') + std::ranges::count(lines, '\r');
    if (ends >= 8 || bytes >= TextInput::kLongestLine) return lines.empty() ? text : lines;
  }
}

// LIBSVM has a number, and then nothing but pairs, on the first line that has more than a label.
bool IsLibsvm(std::string_view sample) {
  for (const std::string_view line : absl::StrSplit(sample, absl::ByAnyChar("\r\n"))) {
    const std::vector<std::string_view> words =
        absl::StrSplit(line.substr(0, line.find('#')), absl::ByAnyChar(" \t"), absl::SkipEmpty());
    if (words.empty() || (words.size() == 1 && ParseDouble(words[0]))) continue;
    const std::pair<std::string_view, std::string_view> last =
        absl::StrSplit(words.back(), absl::MaxSplits(':', 1));
    const std::vector<std::string_view> first = absl::StrSplit(words[0], absl::ByAnyChar(",:"));
    const auto is_number = [](std::string_view part) { return ParseDouble(part).has_value(); };
    return std::ranges::all_of(first, is_number) && ParseInteger(last.first) &&
           ParseDouble(last.second) && words.size() > 1 && absl::StrContains(words[1], ':');
  }
  return false;
}

RowsFormat Recognise(std::string_view path, std::string_view sample) {
  const std::string_view start = absl::StripLeadingAsciiWhitespace(sample);
  if (start.starts_with('{')) return RowsFormat::kJsonl;
  if (start.starts_with('[')) {  // Unless it starts a header such as [id],[age].
    const std::string_view inside = absl::StripLeadingAsciiWhitespace(start.substr(1));
    if (inside.empty() || absl::StrContains("{[]", inside[0])) return RowsFormat::kJsonl;
  }
  return path.ends_with(".libsvm") || IsLibsvm(sample) ? RowsFormat::kLibsvm : RowsFormat::kCsv;
}

}  // namespace

RowFiles::RowFiles(std::vector<std::string> paths, const v1::Model& model, FileOptions options,
                   Note note)
    : paths_(std::move(paths)),
      model_(model),
      options_(std::move(options)),
      note_(std::move(note)),
      writer_(model, options_, note_) {}

std::string RowFiles::Name() const {
  return paths_[current_] == "-" ? "standard input" : Printable(paths_[current_]);
}

std::optional<double> RowFiles::ShareRead() const {
  double read = reader_ == nullptr ? 0 : input_->bytes_read();
  double total = 0;
  for (size_t i = 0; i < paths_.size(); ++i) {
    std::error_code error;
    const uint64_t size =
        std::filesystem::file_size(paths_[i] == "-" ? "/dev/stdin" : paths_[i], error);
    if (error) return std::nullopt;
    total += size;
    if (i < current_) read += size;
  }
  return total > 0 ? read / total : 1;
}

void RowFiles::Remark(const std::string& remark) const {
  note_(absl::StrCat(Name(), ": ", remark));
}

absl::StatusOr<std::pair<std::string_view, RowsFormat>> RowFiles::Peek() {
  if (input_ == nullptr) {
    ASSIGN_OR_RETURN(TextInput input, TextInput::Open(paths_[current_], options_.encoding));
    input_ = std::make_unique<TextInput>(std::move(input));
  }
  ASSIGN_OR_RETURN(const std::string_view sample, Sample(*input_));
  return std::pair(sample, options_.format == RowsFormat::kAuto
                               ? Recognise(paths_[current_], sample)
                               : options_.format);
}

absl::StatusOr<std::vector<std::string>> RowFiles::ColumnNames() {
  ASSIGN_OR_RETURN(const auto start, At(Peek(), Name()));
  const auto [sample, format] = start;
  if (absl::StripAsciiWhitespace(sample).empty()) return Invalid(Name(), ": it is empty");
  if (format == RowsFormat::kLibsvm) {
    return Invalid(Name(), ": LIBSVM has no names for its columns; use CSV");
  }
  if (format == RowsFormat::kJsonl) return At(FirstKeys(sample), Name());
  return At(FindHeader(sample, options_, [this](const std::string& remark) { Remark(remark); }),
            Name());
}

absl::Status RowFiles::Open() {
  ASSIGN_OR_RETURN(const auto start, Peek());
  auto [sample, format] = start;
  const Note note = [this](const std::string& remark) { Remark(remark); };
  if (absl::StripAsciiWhitespace(sample).empty()) {
    note("it is empty");
    format = RowsFormat::kJsonl;  // The reader that needs nothing from a first line.
  }
  if (format == RowsFormat::kJsonl) reader_ = OpenJson(*input_, model_, writer_);
  if (format == RowsFormat::kLibsvm) reader_ = OpenLibsvm(*input_, model_, options_.batch_bytes);
  if (format == RowsFormat::kCsv) {
    ASSIGN_OR_RETURN(reader_, OpenTable(*input_, sample, model_, writer_, options_, note));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> RowFiles::Next(v1::Batch& batch) {
  while (status_.ok() && current_ < paths_.size()) {
    if (reader_ == nullptr) status_ = At(Open(), Name());
    if (!status_.ok()) break;
    const absl::StatusOr<bool> more = reader_->Fill();
    status_ = At(more.status(), Name());
    batch = reader_->Take();
    if (!more.value_or(true)) {
      reader_ = nullptr;
      input_ = nullptr;
      ++current_;
    }
    if (batch.rows() > 0) return true;
  }
  RETURN_IF_ERROR(status_);
  return false;
}

}  // namespace understory
