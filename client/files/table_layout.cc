#include "client/files/table_layout.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "client/files/cell_text.h"
#include "client/files/column_names.h"
#include "client/files/decimal_mark.h"
#include "client/files/table_sample.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {
namespace {

bool IsNumeric(const v1::ColumnInfo& column) {
  return column.kind() != v1::ColumnInfo::KIND_CATEGORY &&
         column.kind() != v1::ColumnInfo::KIND_DATE;
}

// How many of the model's columns the record names. A row's values could be the names of columns
// called 0, 1 and 2, so numbers count only in a first record that has all of the names, or most of
// them and longer ones, such as years.
size_t CountNames(const SampledRecord& record, bool is_first,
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
  return found.size() - std::ranges::count_if(found, IsNumberOrMissing);
}

// The first records of a file, as one delimiter splits them.
struct SplitSample {
  char delimiter = ',';
  SampledRecords top;
  size_t names = 0;   // The most column names that any record has.
  size_t header = 0;  // The index of the first record that has that many.
  size_t width = 0;   // See UsualWidth.
};

// Picks the delimiter that reveals the most column names or, failing that, the expected width.
SplitSample ChooseDelimiter(std::string_view sample, const v1::Model& model,
                            const FileOptions& options) {
  absl::flat_hash_set<std::string> wanted;
  if (options.columns.empty()) {
    for (const v1::ColumnInfo& column : model.columns()) wanted.insert(LooseName(column.name()));
  }
  for (const std::string& name : options.columns) wanted.insert(LooseName(name));
  const size_t width = options.columns.empty() ? model.columns_size() : options.columns.size();
  const auto merit = [&](const SplitSample& c) {
    return std::tuple(c.names, c.width == width, c.width);
  };
  SplitSample best;
  for (const char delimiter : DelimitersToTry(options)) {
    SplitSample candidate{delimiter, SplitRecords(sample, delimiter, kTopRecords)};
    candidate.width = UsualWidth(candidate.top);
    for (size_t i = 0; i < candidate.top.size() && options.header != false; ++i) {
      const size_t names = CountNames(candidate.top[i], i == 0, wanted);
      if (names > candidate.names) {
        candidate.names = names;
        candidate.header = i;
      }
    }
    if (best.top.empty() || merit(candidate) > merit(best)) best = std::move(candidate);
  }
  return best;
}

// Whether the cells from `first` on are the 0,1,2 that pandas writes over unnamed columns.
bool IsColumnNumbers(const SampledRecord& record, size_t first) {
  for (size_t i = first; i < record.cells.size(); ++i) {
    if (record.cells[i] != absl::StrCat(i - first)) return false;
  }
  return true;
}

// Whether the first record could be a header of numbers. They must be distinct and whole, and
// either be years or stand above rows of nothing but fractions.
bool MightBeNumericHeader(const SampledRecords& records) {
  const auto is_whole = [](std::string_view cell) {
    return ParseInteger(absl::StripAsciiWhitespace(cell)) && !absl::StrContains(cell, '.');
  };
  const auto is_year = [](std::string_view cell) {
    return cell.size() == 4 && cell >= "1900" && cell < "2100";
  };
  const auto has_whole = [&](const SampledRecord& record) {
    return std::ranges::any_of(record.cells, is_whole);
  };
  const auto has_number = [](const SampledRecord& record) {
    return std::ranges::any_of(record.cells, IsNumber);
  };
  const std::vector<std::string>& first = records[0].cells;
  if (first.size() < 2 || !std::ranges::all_of(first, is_whole) ||
      absl::flat_hash_set<std::string_view>(first.begin(), first.end()).size() < first.size()) {
    return false;
  }
  return std::ranges::all_of(first, is_year) ||
         (std::any_of(records.begin() + 1, records.end(), has_number) &&
          std::none_of(records.begin() + 1, records.end(), has_whole));
}

enum class LineKind : uint8_t { kRow, kHeader, kOther };

// A header has words where rows have numbers. "5%" is a bad number rather than a word.
LineKind ClassifyLine(const SampledRecord& record, const TableLayout& layout,
                      const v1::Model& model) {
  if (record.cells.size() != layout.width) return LineKind::kOther;
  int numbers = 0;
  int words = 0;
  int empty = 0;
  for (int i = 0; i < model.columns_size(); ++i) {
    if (!IsNumeric(model.columns(i))) continue;
    const std::string_view cell = absl::StripAsciiWhitespace(record.cells[layout.cell_of[i]]);
    if (IsMissingWord(cell)) {
      ++empty;
    } else if (IsNumber(cell) || absl::ascii_isdigit(cell[0])) {
      ++numbers;
    } else {
      ++words;
    }
  }
  if (numbers > 0) return LineKind::kRow;
  return words > 0 && empty == 0 ? LineKind::kHeader : LineKind::kOther;
}

// Matches cells to the model's columns by --columns or by position, where no header names them.
absl::Status PlaceWithoutNames(const SplitSample& file, const v1::Model& model,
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
absl::StatusOr<std::optional<size_t>> GuessHeader(const SplitSample& file, const v1::Model& model,
                                                  const FileOptions& options,
                                                  const TableLayout& layout) {
  if (options.header == false) return std::nullopt;
  const SampledRecord& first = file.top[0];
  if (!options.header && options.columns.empty() && first.cells.size() > 1 &&
      first.cells[0].empty() && IsColumnNumbers(first, 1)) {
    return Invalid(
        "its first line looks like the header of pandas with an index; pass --no-header if it is a "
        "row, or else leave the index out with --header --columns=-,...");
  }
  if (first.cells.size() == layout.width && layout.width >= 3 && IsColumnNumbers(first, 0)) {
    return 0;
  }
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
      (2 * file.names > layout.width && !IsNumberOrMissing(file.top[file.header].cells[0]))) {
    return file.header;
  }
  if (options.columns.empty() && std::ranges::none_of(model.columns(), IsNumeric)) {
    return Invalid(
        "its first line could be a header or a row; say which with --header or --no-header");
  }
  return std::nullopt;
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

// Sets the kept cells. Returns the index of the record that names them, unless --columns does.
absl::StatusOr<std::optional<size_t>> PlaceKept(const SplitSample& file, const FileOptions& options,
                                                TableLayout& layout) {
  if (options.keep.empty()) return std::nullopt;
  if (!options.columns.empty()) {
    ASSIGN_OR_RETURN(layout.kept_cells, At(MatchKept(options.columns, options.keep), "--columns"));
    return std::nullopt;
  }
  const auto names_all = [&](const SampledRecord& record) {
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

absl::StatusOr<TableLayout> FindLayout(std::string_view sample, const v1::Model& model,
                                       FileOptions options, const Note& note) {
  options.columns = ExpandEllipsis(options.columns, model);
  const SplitSample file = ChooseDelimiter(sample, model, options);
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
    const SampledRecord& names = file.top[*header];
    layout.width = names.cells.size();
    ASSIGN_OR_RETURN(layout.cell_of, At(MatchNames(names.cells, model), "line ", names.last_line));
  } else {
    RETURN_IF_ERROR(PlaceWithoutNames(file, model, options.columns, layout));
    if (header_of_kept && std::ranges::max(layout.kept_cells) >= layout.width) {
      return Invalid("its header has ", Count(file.top[*header_of_kept].cells.size(), "cell"),
                     " but its rows have ", layout.width, ", so they lack a column to keep");
    }
    ASSIGN_OR_RETURN(header,
                     header_of_kept ? header_of_kept : GuessHeader(file, model, options, layout));
  }
  if (header) layout.lines_before_rows = file.top[*header].last_line;
  if (!header && !model.positional() && options.columns.empty()) {
    note("it has no header, so its cells are taken in the model's order");
  } else if (header && !named && !options.header && !header_of_kept) {
    note(absl::StrCat("line ", layout.lines_before_rows,
                      " is taken as a header, and its names are not used"));
  } else if (!header && !options.header && layout.width < 3 && IsColumnNumbers(file.top[0], 0)) {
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
