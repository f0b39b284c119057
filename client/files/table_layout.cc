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

using RecordList = std::vector<Record>;

// Splits the sample into at most `most` records, skipping blank lines as TableReader does.
RecordList SplitRecords(std::string_view sample, char delimiter, size_t most) {
  RecordList records;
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
  return column.kind() != v1::ColumnInfo::KIND_CATEGORY &&
         column.kind() != v1::ColumnInfo::KIND_DATE;
}

// How many of the model's columns the record names. A row's values could be the names of columns
// called 0, 1 and 2, so numbers count only in a first record that has all of the names, or most of
// them and longer ones, such as years.
size_t NamesIn(const Record& record, bool is_first,
               const absl::flat_hash_set<std::string>& wanted) {
  absl::flat_hash_set<std::string> found;
  for (const std::string& cell : record.cells) {
    if (std::string name = LooseName(cell); wanted.contains(name)) found.insert(std::move(name));
  }
  const auto is_long = [](const std::string& name) { return name.size() > 2; };
  if (is_first && (found.size() == wanted.size() ||
                   2 * std::ranges::count_if(found, is_long) > std::ssize(wanted))) {
    return found.size();
  }
  return found.size() - std::ranges::count_if(found, IsNumber);
}

size_t UsualWidth(const RecordList& records) {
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
  RecordList top;
  size_t names = 0;   // The most column names that any record has.
  size_t header = 0;  // The index of the first record that has that many.
  size_t width = 0;
};

// Picks the delimiter that reveals the most column names or, failing that, the expected width.
Candidate ChooseDelimiter(std::string_view sample, const v1::Model& model,
                          const FileOptions& options) {
  absl::flat_hash_set<std::string> wanted;
  if (options.columns.empty()) {
    for (const v1::ColumnInfo& column : model.columns()) wanted.insert(LooseName(column.name()));
  }
  for (const std::string& name : options.columns) wanted.insert(LooseName(name));
  const size_t width = options.columns.empty() ? model.columns_size() : options.columns.size();
  const auto merit = [&](const Candidate& c) {
    return std::tuple(c.names, c.width == width, c.width);
  };
  Candidate best;
  for (const char delimiter : options.delimiter ? std::string(1, *options.delimiter) : "\t;,|") {
    Candidate candidate{delimiter, SplitRecords(sample, delimiter, kTopRecords)};
    candidate.width = UsualWidth(candidate.top);
    for (size_t i = 0; i < candidate.top.size() && options.header != false; ++i) {
      const size_t names = NamesIn(candidate.top[i], i == 0, wanted);
      if (names > candidate.names) {
        std::tie(candidate.names, candidate.header) = std::pair(names, i);
      }
    }
    if (best.top.empty() || merit(candidate) > merit(best)) best = std::move(candidate);
  }
  return best;
}

// Whether the cells from `first` on are the 0,1,2 that pandas writes over unnamed columns.
bool CountsUp(const Record& record, size_t first) {
  for (size_t i = first; i < record.cells.size(); ++i) {
    if (record.cells[i] != absl::StrCat(i - first)) return false;
  }
  return true;
}

// Whether the first record could be a header of numbers. They must be distinct and whole, and
// either be years or stand above rows of nothing but fractions.
bool MightBeNumericHeader(const RecordList& records) {
  const auto is_whole = [](std::string_view cell) {
    return ParseInteger(absl::StripAsciiWhitespace(cell)) && !absl::StrContains(cell, '.');
  };
  const auto is_year = [](std::string_view cell) {
    return cell.size() == 4 && cell >= "1900" && cell < "2100";
  };
  const auto has_whole = [&](const Record& record) {
    return std::ranges::any_of(record.cells, is_whole);
  };
  const auto has_fraction = [](const Record& record) {
    return std::ranges::any_of(
        record.cells, [](std::string_view cell) { return IsNumber(cell) && !IsMissingWord(cell); });
  };
  const std::vector<std::string>& first = records[0].cells;
  if (first.size() < 2 || !std::ranges::all_of(first, is_whole) ||
      absl::flat_hash_set<std::string_view>(first.begin(), first.end()).size() < first.size()) {
    return false;
  }
  return std::ranges::all_of(first, is_year) ||
         (std::any_of(records.begin() + 1, records.end(), has_fraction) &&
          std::none_of(records.begin() + 1, records.end(), has_whole));
}

enum class LineKind : uint8_t { kRow, kHeader, kOther };

// A header has words where rows have numbers. "5%" is a bad number rather than a word.
LineKind ClassifyLine(const Record& record, const TableLayout& layout, const v1::Model& model) {
  if (record.cells.size() != layout.width) return LineKind::kOther;
  int numbers = 0;
  int words = 0;
  int empty = 0;
  for (int i = 0; i < model.columns_size(); ++i) {
    if (!IsNumeric(model.columns(i))) continue;
    const std::string_view cell = absl::StripAsciiWhitespace(record.cells[layout.cell_of[i]]);
    ++(IsMissingWord(cell)                              ? empty
       : IsNumber(cell) || absl::ascii_isdigit(cell[0]) ? numbers
                                                        : words);
  }
  if (numbers > 0) return LineKind::kRow;
  return words > 0 && empty == 0 ? LineKind::kHeader : LineKind::kOther;
}

// Matches cells to the model's columns by --columns or by position, where no header names them.
absl::Status PlaceWithoutNames(const Candidate& file, const v1::Model& model,
                               const std::vector<std::string>& columns, TableLayout& layout) {
  layout.width = columns.empty() ? file.width : columns.size();
  if (!model.positional() && !columns.empty()) {
    ASSIGN_OR_RETURN(layout.cell_of, At(MatchNames(columns, model), "--columns"));
    return absl::OkStatus();
  }
  for (size_t i = 0; i < layout.width; ++i) {
    if (columns.empty() || columns[i] != "-") layout.cell_of.push_back(i);
  }
  if (model.positional() && std::ssize(layout.cell_of) > model.columns_size()) {
    for (const size_t cell : layout.kept_cells) std::erase(layout.cell_of, cell);
  }
  if (std::ssize(layout.cell_of) == model.columns_size()) return absl::OkStatus();
  return Invalid("its rows have ", Count(layout.cell_of.size(), "cell"), " and the model takes ",
                 model.columns_size(),
                 model.positional() ? ", which match by position"
                                    : absl::StrCat(", and no header names them (the first is ",
                                                   Quote(model.columns(0).name()), ")"),
                 layout.width == 1 ? "; check --delimiter and --rows-format"
                                   : "; list the file's columns with --columns, such as ...,- for "
                                     "the model's and then one to leave out");
}

// Returns the header's index, if there is one, for a file that does not name the model's columns.
absl::StatusOr<std::optional<size_t>> GuessHeader(const Candidate& file, const v1::Model& model,
                                                  const FileOptions& options,
                                                  const TableLayout& layout) {
  if (options.header == false) return std::nullopt;
  const Record& first = file.top[0];
  if (!options.header && options.columns.empty() && first.cells.size() > 1 &&
      first.cells[0].empty() && CountsUp(first, 1)) {
    return Invalid(
        "its first line looks like the header of pandas with an index; pass --no-header if it is a "
        "row, or else leave the index out with --header --columns=-,...");
  }
  if (first.cells.size() == layout.width && layout.width >= 3 && CountsUp(first, 0)) return 0;
  if (!options.header && MightBeNumericHeader(file.top)) {
    return Invalid(
        "its first line could be a row, or a header of numbers; say which with --no-header or "
        "--header");
  }
  for (size_t i = 0; i < file.top.size(); ++i) {
    const LineKind kind = ClassifyLine(file.top[i], layout, model);
    if (kind == LineKind::kRow) break;
    if (kind != LineKind::kHeader) continue;
    if (!model.positional() && options.columns.empty() && !options.header) {
      RETURN_IF_ERROR(MatchNames(file.top[i].cells, model).status());
    }
    return i;
  }
  if (options.header ||
      (2 * file.names > layout.width && !IsNumber(file.top[file.header].cells[0]))) {
    return file.header;
  }
  if (options.columns.empty() && std::ranges::none_of(model.columns(), IsNumeric)) {
    return Invalid(
        "its first line could be a header or a row; say which with --header or --no-header");
  }
  return std::nullopt;
}

// "1,234" and "1.234" might be either; "1,5", "0,123" and "1234.567" are fractions.
bool MightGroupThousands(std::string_view number) {
  number = absl::StripPrefix(absl::StripPrefix(absl::StripAsciiWhitespace(number), "-"), "+");
  const size_t mark = number.find_first_of(",.");
  return mark >= 1 && mark <= 3 && number[0] != '0' && number.size() == mark + 4;
}

// Looks ahead for the decimal mark, so that a doubtful number early on is not refused needlessly.
absl::Status FindDecimal(std::string_view sample, TableLayout& layout) {
  // With one column a comma could also be a delimiter, unless the header shows that it is not.
  bool comma_may_delimit = layout.width == 1;
  for (const Record& record : SplitRecords(sample, layout.delimiter, kSampledRecords)) {
    const bool has_comma = absl::StrContains(record.cells[0], ',');
    if (record.last_line == layout.lines_before_rows && !has_comma) comma_may_delimit = false;
    if (record.last_line <= layout.lines_before_rows || record.cells.size() != layout.width) {
      continue;
    }
    if (comma_may_delimit && has_comma && !layout.numeric_cells.empty() &&
        IsNumber(record.cells[0])) {
      return Invalid("line ", record.last_line, ": ", Quote(record.cells[0]),
                     " could be a fraction or two cells; pass --decimal , or --delimiter ,");
    }
    // An ambiguous number is reported later, when the reader reaches its line.
    LearnDecimal(std::vector<std::string_view>(record.cells.begin(), record.cells.end()), layout)
        .IgnoreError();
    if (layout.decimal) break;
  }
  // Between commas a fraction has a point, or it would need quotes, and the sample had none.
  if (!layout.decimal && layout.delimiter == ',' && layout.width > 1 &&
      !absl::StrContains(sample, '"')) {
    layout.decimal = '.';
  }
  if (!layout.decimal && comma_may_delimit) layout.decimal = '.';
  return absl::OkStatus();
}

// Returns the --columns list with "..." replaced by all of the model's columns.
std::vector<std::string> ExpandEllipsis(const std::vector<std::string>& columns,
                                        const v1::Model& model) {
  std::vector<std::string> names;
  for (const std::string& name : columns) {
    if (name != "...") names.push_back(name);
    for (int i = 0; name == "..." && i < model.columns_size(); ++i) {
      names.push_back(model.columns(i).name());
    }
  }
  return names;
}

absl::StatusOr<std::vector<size_t>> Match(std::span<const std::string> names,
                                          const std::vector<std::string_view>& wanted,
                                          std::string_view purpose) {
  absl::flat_hash_map<std::string_view, std::vector<size_t>> exact;
  absl::flat_hash_map<std::string, std::vector<size_t>> loose;
  for (size_t i = 0; i < names.size(); ++i) exact[names[i]].push_back(i);
  const absl::flat_hash_set<std::string_view> own(wanted.begin(), wanted.end());
  for (size_t i = 0; i < names.size(); ++i) {
    if (!own.contains(names[i])) loose[LooseName(names[i])].push_back(i);
  }
  std::vector<size_t> cells;
  std::vector<std::string> absent;
  for (const std::string_view name : wanted) {
    // The match is removed, so that no two columns get the same cell.
    const std::vector<size_t> found =
        std::exchange(exact.contains(name) ? exact[name] : loose[LooseName(name)], {});
    if (found.size() > 1) return Invalid("column ", Quote(name), " appears twice");
    if (found.empty()) absent.push_back(Quote(name));
    cells.insert(cells.end(), found.begin(), found.end());
  }
  if (absent.empty()) return cells;
  return Invalid("it lacks ", Count(absent.size(), "column"), " ", purpose, ": ",
                 absl::StrJoin(std::span(absent).first(std::min<size_t>(absent.size(), 5)), ", "),
                 absent.size() > 5 ? ", ..." : "");
}

// Sets the kept cells. Returns the index of the record that names them, unless --columns does.
absl::StatusOr<std::optional<size_t>> PlaceKept(const Candidate& file, const FileOptions& options,
                                                TableLayout& layout) {
  if (options.keep.empty()) return std::nullopt;
  if (!options.columns.empty()) {
    ASSIGN_OR_RETURN(layout.kept_cells, At(MatchKept(options.columns, options.keep), "--columns"));
    return std::nullopt;
  }
  const auto names_all = [&](const Record& record) {
    return MatchKept(record.cells, options.keep).ok();
  };
  const size_t header =
      file.names > 0 ? file.header : std::ranges::find_if(file.top, names_all) - file.top.begin();
  if (header == file.top.size() || options.header == false) {
    return Invalid("no header has ", Quote(absl::StrJoin(options.keep, ", ")),
                   " to keep; if there is no header, list the file's columns with --columns");
  }
  ASSIGN_OR_RETURN(layout.kept_cells, MatchKept(file.top[header].cells, options.keep));
  return header;
}

}  // namespace

absl::Status LearnDecimal(std::span<const std::string_view> cells, TableLayout& layout) {
  absl::Status doubt;
  for (const size_t i : layout.numeric_cells) {
    const std::string_view cell = cells[i];
    const size_t at = cell.find_first_of(",.");
    if (at == std::string_view::npos || !IsNumber(cell)) continue;
    // Points group thousands only where commas are decimal, and such files have semicolons.
    if (!MightGroupThousands(cell) || (cell[at] == '.' && layout.delimiter != ';')) {
      layout.decimal = cell[at];
      return absl::OkStatus();
    }
    doubt.Update(Invalid(Quote(cell), " could be a fraction or thousands; pass --decimal ",
                         cell.substr(at, 1), " or save the file without thousands separators"));
  }
  return doubt;
}

absl::StatusOr<std::vector<size_t>> MatchNames(std::span<const std::string> names,
                                               const v1::Model& model) {
  std::vector<std::string_view> wanted;
  wanted.reserve(model.columns_size());
  for (const v1::ColumnInfo& column : model.columns()) wanted.push_back(column.name());
  return Match(names, wanted, "that the model needs");
}

absl::StatusOr<std::vector<size_t>> MatchKept(std::span<const std::string> names,
                                              std::span<const std::string> keep) {
  return Match(names, {keep.begin(), keep.end()}, "to keep");
}

absl::StatusOr<std::vector<std::string>> FindHeader(std::string_view sample,
                                                    const FileOptions& options, const Note& note) {
  std::vector<std::string> names = options.columns;
  std::erase(names, "-");
  if (!names.empty()) return names;
  for (const char delimiter : options.delimiter ? std::string(1, *options.delimiter) : "\t;,|") {
    const RecordList top = SplitRecords(sample, delimiter, kTopRecords);
    const size_t width = UsualWidth(top);
    const auto first = std::ranges::find_if(top, [&](const Record& record) {
      // A title has the table's width too if it was saved from a spreadsheet, but is mostly empty.
      const size_t empty = std::ranges::count(record.cells, "");
      return record.cells.size() == width &&
             (2 * empty < width || (empty == 1 && record.cells[0].empty()));
    });
    const auto is_a_value = [](const std::string& cell) {
      return !cell.empty() && IsNumber(cell) && !IsMissingWord(cell);
    };
    if (first == top.end() || width <= names.size() || options.header == false) continue;
    if (width == 1 && !options.delimiter &&
        first->cells[0].find_first_of("\t;,|") != std::string::npos) {
      continue;
    }
    if (options.header || std::ranges::none_of(first->cells, is_a_value)) names = first->cells;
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

absl::StatusOr<TableLayout> FindLayout(std::string_view sample, const v1::Model& model,
                                       FileOptions options, const Note& note) {
  options.columns = ExpandEllipsis(options.columns, model);
  const Candidate file = ChooseDelimiter(sample, model, options);
  if (file.top.empty()) return Invalid("line 1: a quote is never closed, or has text after it");
  TableLayout layout{.delimiter = file.delimiter, .decimal = options.decimal};
  std::optional<size_t> header = file.header;
  // A model without names is described with f0, f1 and so on, and a header may use those.
  const bool named =
      options.columns.empty() &&
      (model.positional() ? std::cmp_equal(file.names, model.columns_size()) : file.names > 0);
  ASSIGN_OR_RETURN(const std::optional<size_t> header_of_kept, PlaceKept(file, options, layout));
  if (named || (header_of_kept && !model.positional())) {
    header = header_of_kept.value_or(file.header);
    const Record& names = file.top[*header];
    layout.width = names.cells.size();
    ASSIGN_OR_RETURN(layout.cell_of, At(MatchNames(names.cells, model), "line ", names.last_line));
  } else {
    RETURN_IF_ERROR(PlaceWithoutNames(file, model, options.columns, layout));
    ASSIGN_OR_RETURN(header,
                     header_of_kept ? header_of_kept : GuessHeader(file, model, options, layout));
  }
  if (header) layout.lines_before_rows = file.top[*header].last_line;
  if (!header && !model.positional() && options.columns.empty()) {
    note("it has no header, so its cells are taken in the model's order");
  } else if (header && !named && !options.header && !header_of_kept) {
    note(absl::StrCat("line ", layout.lines_before_rows,
                      " is taken as a header, and its names are not used"));
  } else if (!header && !options.header && layout.width < 3 && CountsUp(file.top[0], 0)) {
    note("its first line is taken as a row; pass --header if it is not");
  }
  if (header > 0u) {
    note(absl::StrCat("the lines above the header on line ", layout.lines_before_rows,
                      " are skipped"));
  }
  for (int i = 0; i < model.columns_size(); ++i) {
    const v1::ColumnInfo& column = model.columns(i);
    if (IsNumeric(column) ||
        column.vocabulary().integers_size() + column.vocabulary().reals_size() > 0 ||
        column.type() == v1::VALUE_TYPE_INTEGER) {
      layout.numeric_cells.push_back(layout.cell_of[i]);
    }
  }
  if (!layout.decimal) RETURN_IF_ERROR(FindDecimal(sample, layout));
  return layout;
}

}  // namespace understory
