#include "client/files/table_sample.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "client/files/cell_text.h"
#include "client/files/csv_record.h"
#include "models/base/status.h"

namespace understory {
namespace {

constexpr std::string_view kUsualDelimiters = "\t;,|";

}  // namespace

std::string DelimitersToTry(const FileOptions& options) {
  return options.delimiter ? std::string(1, *options.delimiter) : std::string(kUsualDelimiters);
}

SampledRecords SplitRecords(std::string_view sample, char delimiter, size_t most) {
  SampledRecords records;
  CsvRecord record(delimiter);
  for (int64_t number = 1; !sample.empty() && records.size() < most; ++number) {
    const std::string_view line = sample.substr(0, sample.find_first_of("\r\n"));
    sample.remove_prefix(line.size());
    if (!absl::ConsumePrefix(&sample, "\r\n") && !sample.empty()) sample.remove_prefix(1);
    if (record.AddLine(line) != CsvRecord::State::kComplete || record.blank()) continue;
    records.push_back({number, {record.cells().begin(), record.cells().end()}});
  }
  return records;
}

size_t UsualWidth(const SampledRecords& records) {
  absl::flat_hash_map<size_t, size_t> counts;
  size_t usual = 0;
  size_t most = 0;
  for (const SampledRecord& record : records) {
    const size_t count = ++counts[record.cells.size()];
    if (count < most) continue;
    most = count;
    usual = record.cells.size();
  }
  return usual;
}

absl::StatusOr<std::vector<std::string>> FindHeader(std::string_view sample,
                                                    const FileOptions& options, const Note& note) {
  std::vector<std::string> names = options.columns;
  std::erase(names, "-");
  if (!names.empty()) return names;
  for (const char delimiter : DelimitersToTry(options)) {
    const SampledRecords top = SplitRecords(sample, delimiter, kTopRecords);
    const size_t width = UsualWidth(top);
    const auto first = std::ranges::find_if(top, [&](const SampledRecord& record) {
      // A title has the table's width too if it was saved from a spreadsheet, but is mostly empty.
      const size_t empty = std::ranges::count(record.cells, "");
      return record.cells.size() == width &&
             (2 * empty < width || (empty == 1 && record.cells[0].empty()));
    });
    if (first == top.end() || width <= names.size() || options.header == false) continue;
    if (width == 1 && !options.delimiter &&
        first->cells[0].find_first_of(kUsualDelimiters) != std::string::npos) {
      continue;
    }
    if (options.header || std::ranges::none_of(first->cells, IsNumber)) names = first->cells;
  }
  for (std::string& name : names) absl::StripAsciiWhitespace(&name);
  if (std::erase(names, "") > 0) note("its columns that have no name are left out");
  if (names.empty()) {
    return Invalid(
        "no header names its columns; list them with --columns, or pass --header if its first line "
        "does");
  }
  return names;
}

}  // namespace understory
