#include "client/files/table_layout.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "client/files/cell_text.h"
#include "client/files/csv_record.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

// How many records are looked at for a header and a delimiter, and for the decimal mark.
constexpr size_t kTopRecords = 30;
constexpr size_t kSampledRecords = 2000;

struct Record {
  int64_t last_line = 0;
  std::vector<std::string> cells;
};

using Records = std::vector<Record>;

// Without blank lines, as TextInput and the table's reader would see them.
Records Cut(std::string_view sample, char delimiter, size_t most) {
  Records records;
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

bool IsNumber(std::string_view cell) { return ParseCell(cell, '.') || ParseCell(cell, ','); }

bool IsNumeric(const v1::ColumnInfo& column) {
  return column.kind() != v1::ColumnInfo::KIND_CATEGORY;
}

// How many of the model's columns the record names. A number counts only if all of them are named,
// since a row's values could be the names of columns called 0, 1 and 2.
size_t NamesIn(const Record& record, const absl::flat_hash_set<std::string>& wanted) {
  absl::flat_hash_set<std::string> found;
  for (const std::string& cell : record.cells) {
    if (std::string name = LooseName(cell); wanted.contains(name)) found.insert(std::move(name));
  }
  return found.size() == wanted.size() ? found.size()
                                       : found.size() - std::ranges::count_if(found, IsNumber);
}

size_t UsualWidth(const Records& records) {
  absl::flat_hash_map<size_t, size_t> counts;
  size_t usual = 0;
  size_t most = 0;
  for (const Record& record : records) {
    const size_t count = ++counts[record.cells.size()];
    if (count >= most) std::tie(most, usual) = std::pair(count, record.cells.size());
  }
  return usual;
}

struct Candidate {
  char delimiter = ',';
  Records top;
  size_t names = 0;   // The most that any record has,
  size_t header = 0;  // and the first that has them.
  size_t width = 0;
};

// The delimiter under which a record names the most columns, or else rows have the wanted width.
Candidate ChooseDelimiter(std::string_view sample, const v1::Model& model,
                          const FileOptions& options) {
  absl::flat_hash_set<std::string> wanted;
  if (options.columns.empty() && !model.positional()) {
    for (const v1::ColumnInfo& column : model.columns()) wanted.insert(LooseName(column.name()));
  }
  for (const std::string& name : options.columns) wanted.insert(LooseName(name));
  const size_t width = options.columns.empty() ? model.columns_size() : options.columns.size();
  const auto merit = [&](const Candidate& c) {
    return std::tuple(c.names, c.width == width, c.width);
  };
  Candidate best;
  for (const char delimiter : options.delimiter ? std::string(1, *options.delimiter) : "\t;,|") {
    Candidate candidate{delimiter, Cut(sample, delimiter, kTopRecords)};
    candidate.width = UsualWidth(candidate.top);
    for (size_t i = 0; i < candidate.top.size() && options.header != false; ++i) {
      const size_t names = NamesIn(candidate.top[i], wanted);
      if (names > candidate.names)
        std::tie(candidate.names, candidate.header) = std::pair(names, i);
    }
    if (best.top.empty() || merit(candidate) > merit(best)) best = std::move(candidate);
  }
  return best;
}

enum class Look : uint8_t { kRow, kHeader, kOther };

// A header has words where rows have numbers.
Look LookOf(const Record& record, const TableLayout& layout, const v1::Model& model) {
  if (record.cells.size() != layout.width) return Look::kOther;
  int numbers = 0;
  int words = 0;
  int empty = 0;
  bool counts_up = layout.width >= 3;  // The 0,1,2 that pandas writes for unnamed columns.
  for (int i = 0; i < model.columns_size(); ++i) {
    const std::string& cell = record.cells[layout.cell_of[i]];
    counts_up = counts_up && cell == absl::StrCat(layout.cell_of[i]);
    if (!IsNumeric(model.columns(i))) continue;
    ++(!IsNumber(cell) ? words : IsMissingWord(absl::StripAsciiWhitespace(cell)) ? empty : numbers);
  }
  if (counts_up || (words > 0 && numbers + empty == 0)) return Look::kHeader;
  return numbers > 0 ? Look::kRow : Look::kOther;
}

// For a file in which no record names the model's columns. Returns the header's index, if any.
absl::StatusOr<std::optional<size_t>> PlaceWithoutNames(const Candidate& file,
                                                        const v1::Model& model,
                                                        const FileOptions& options,
                                                        TableLayout& layout) {
  layout.width = options.columns.empty() ? file.width : options.columns.size();
  const bool by_name = !model.positional() && !options.columns.empty();
  if (by_name) {
    ASSIGN_OR_RETURN(layout.cell_of, At(MatchNames(options.columns, model), "--columns"));
  } else {
    // A model without names takes the columns that --columns does not call "-".
    for (size_t i = 0; i < layout.width; ++i) {
      if (options.columns.empty() || options.columns[i] != "-") layout.cell_of.push_back(i);
    }
    if (std::ssize(layout.cell_of) != model.columns_size()) {
      return Invalid("its rows have ", Count(layout.cell_of.size(), "cell"),
                     " and the model takes ", model.columns_size(),
                     model.positional() ? ", which match by position"
                                        : absl::StrCat(", and no header names them (the first is ",
                                                       Quote(model.columns(0).name()), ")"),
                     "; list the file's columns with --columns, with - for those to leave out");
    }
  }
  if (options.header) return *options.header ? std::optional<size_t>(0) : std::nullopt;
  for (size_t i = 0; i < file.top.size(); ++i) {
    const Look look = LookOf(file.top[i], layout, model);
    if (look == Look::kRow) break;
    if (look != Look::kHeader) continue;
    if (!model.positional() && !by_name) return MatchNames(file.top[i].cells, model).status();
    return i;
  }
  if (options.columns.empty() && std::ranges::none_of(model.columns(), IsNumeric)) {
    return Invalid(
        "its first line could be a header or a row; say which with --header or --no-header");
  }
  return std::nullopt;
}

// "1,234" might be either; "1,5", "0,123" and "1234,567" are fractions.
bool MightGroupThousands(std::string_view number) {
  number = absl::StripPrefix(absl::StripAsciiWhitespace(number), "-");
  const size_t mark = number.find(',');
  return mark >= 1 && mark <= 3 && number[0] != '0' && number.size() == mark + 4;
}

absl::StatusOr<char> FindDecimal(std::string_view sample, const TableLayout& layout,
                                 const v1::Model& model) {
  std::string doubtful;
  for (const Record& record : Cut(sample, layout.delimiter, kSampledRecords)) {
    if (record.last_line <= layout.lines_before_rows || record.cells.size() != layout.width)
      continue;
    for (int i = 0; i < model.columns_size(); ++i) {
      const std::string& cell = record.cells[layout.cell_of[i]];
      if (!IsNumeric(model.columns(i)) || !IsNumber(cell)) continue;
      if (absl::StrContains(cell, '.')) return '.';
      if (!absl::StrContains(cell, ',')) continue;
      if (!MightGroupThousands(cell)) return ',';
      doubtful = absl::StrCat("line ", record.last_line, ": ", Quote(cell));
    }
  }
  if (doubtful.empty()) return '.';
  return Invalid(doubtful,
                 " could be a fraction or thousands; pass --decimal , or save the file without "
                 "thousands separators");
}

}  // namespace

absl::StatusOr<std::vector<size_t>> MatchNames(std::span<const std::string> names,
                                               const v1::Model& model) {
  absl::flat_hash_map<std::string_view, std::vector<size_t>> exact;
  absl::flat_hash_map<std::string, std::vector<size_t>> loose;
  for (size_t i = 0; i < names.size(); ++i) exact[names[i]].push_back(i);
  absl::flat_hash_set<std::string_view> own;
  for (const v1::ColumnInfo& column : model.columns()) own.insert(column.name());
  for (size_t i = 0; i < names.size(); ++i) {
    if (!own.contains(names[i])) loose[LooseName(names[i])].push_back(i);
  }
  std::vector<size_t> cells;
  std::vector<std::string> absent;
  for (const v1::ColumnInfo& column : model.columns()) {
    // Taken, so that no two of the model's columns get the same cell.
    const std::vector<size_t> found = std::exchange(
        exact.contains(column.name()) ? exact[column.name()] : loose[LooseName(column.name())], {});
    if (found.size() > 1) return Invalid("column ", Quote(column.name()), " appears twice");
    if (found.empty()) absent.push_back(Quote(column.name()));
    cells.insert(cells.end(), found.begin(), found.end());
  }
  if (absent.empty()) return cells;
  return Invalid("it lacks ", Count(absent.size(), "column"), " that the model needs: ",
                 absl::StrJoin(std::span(absent).first(std::min<size_t>(absent.size(), 5)), ", "),
                 absent.size() > 5 ? ", ..." : "");
}

absl::StatusOr<TableLayout> FindLayout(std::string_view sample, const v1::Model& model,
                                       const FileOptions& options, const Note& note) {
  const Candidate file = ChooseDelimiter(sample, model, options);
  if (file.top.empty()) return Invalid("line 1: a quote is never closed, or has text after it");
  TableLayout layout{.delimiter = file.delimiter};
  std::optional<size_t> header = file.header;
  if (file.names > 0 && options.columns.empty()) {
    const Record& names = file.top[file.header];
    layout.width = names.cells.size();
    ASSIGN_OR_RETURN(layout.cell_of, At(MatchNames(names.cells, model), "line ", names.last_line));
  } else {
    ASSIGN_OR_RETURN(header, PlaceWithoutNames(file, model, options, layout));
    if (2 * file.names > layout.width) header = file.header;  // It repeats --columns.
    if (!header && !model.positional() && options.columns.empty()) {
      note("it has no header, so its cells are taken in the model's order");
    }
  }
  if (header) layout.lines_before_rows = file.top[*header].last_line;
  if (header > 0u)
    note(absl::StrCat("the header is on line ", layout.lines_before_rows,
                      "; the lines above it are skipped"));
  ASSIGN_OR_RETURN(layout.decimal,
                   options.decimal ? *options.decimal : FindDecimal(sample, layout, model));
  return layout;
}

}  // namespace understory
