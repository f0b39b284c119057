#include "client/files/row_files.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "client/files/table_sample.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

namespace fs = std::filesystem;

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

absl::Status AddFilesIn(const fs::path& folder, std::vector<std::string>& files) {
  std::error_code error;
  std::vector<fs::path> entries;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    entries.push_back(it->path());
  }
  if (error) return Invalid(Printable(folder.string()), ": ", error.message());
  std::ranges::sort(entries);
  for (const fs::path& entry : entries) {
    const std::string name = entry.filename();
    if (name == "_delta_log" || name == ".hoodie") {
      return Invalid(Printable(folder.string()), ": it is a Delta or Hudi table, whose files also ",
                     "hold deleted rows; read it with Spark, or save it as plain Parquet");
    }
    if (name.starts_with('.') || (name.starts_with('_') && !absl::StrContains(name, '='))) continue;
    if (fs::is_directory(entry, error)) {
      RETURN_IF_ERROR(AddFilesIn(entry, files));
    } else {
      files.push_back(entry);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ListRowFiles(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    const size_t before = files.size();
    if (std::error_code error; path != "-" && fs::is_directory(path, error)) {
      RETURN_IF_ERROR(AddFilesIn(path, files));
    } else {
      files.push_back(path);
    }
    if (files.size() == before) {
      return Invalid(Printable(path), ": the folder has no files of rows");
    }
  }
  return files;
}

RowFiles::RowFiles(const std::vector<std::string>& paths, const v1::Model& model,
                   FileOptions options, Note note)
    : model_(model),
      options_(std::move(options)),
      note_(std::move(note)),
      writer_(model, options_, note_) {
  const absl::StatusOr<std::vector<std::string>> files = ListRowFiles(paths);
  status_ = files.status();
  if (files.ok()) paths_ = *files;
  for (const std::string& path : paths_) {
    std::error_code error;
    const double size = fs::file_size(path == "-" ? "/dev/stdin" : path, error);
    offsets_.push_back(error ? NAN : offsets_.back() + size);
  }
}

std::string RowFiles::Name() const {
  return paths_[current_] == "-" ? "standard input" : Printable(paths_[current_]);
}

std::optional<double> RowFiles::ShareRead() const {
  if (std::isnan(offsets_.back())) return std::nullopt;
  double read = offsets_[current_];
  if (reader_ != nullptr) {
    read += input_ != nullptr ? input_->bytes_read()
                              : reader_->ShareRead().value_or(0) * (offsets_[current_ + 1] - read);
  }
  return offsets_.back() > 0 ? read / offsets_.back() : 1;
}

std::string RowFiles::Locate(int64_t row) const {
  if (paths_.size() < 2 || row >= rows_) return "";
  const size_t file = std::ranges::upper_bound(first_rows_, row) - first_rows_.begin() - 1;
  return absl::StrCat("row ", row - first_rows_[file] + 1, " of ", Printable(paths_[file]));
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
  RETURN_IF_ERROR(status_);
  if (input_ == nullptr && IsTyped()) return At(ColumnarNames(paths_[0]), Name());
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
  first_rows_.push_back(rows_);
  if (input_ == nullptr && IsColumnar(paths_[current_])) {
    ASSIGN_OR_RETURN(reader_, OpenColumnar(paths_[current_], model_, writer_, options_));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const auto start, Peek());
  auto [sample, format] = start;
  const Note note = [this](const std::string& remark) { Remark(remark); };
  if (absl::StripAsciiWhitespace(sample).empty()) {
    note("it is empty");
    format = RowsFormat::kJsonl;  // The reader that needs nothing from a first line.
  }
  if (format == RowsFormat::kLibsvm && !options_.keep.empty()) {
    return Invalid("LIBSVM has no named columns to keep; use CSV");
  }
  if (format == RowsFormat::kJsonl) reader_ = OpenJson(*input_, model_, writer_, options_);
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
    FileRows rows = reader_->Take();
    batch = std::move(rows.batch);
    rows_ += batch.rows();
    kept_ = std::move(rows.kept);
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
