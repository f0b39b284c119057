#include "client/files/batch_writer.h"

#include <algorithm>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "client/files/cell_text.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/builder.h"
#include "models/batch/wire.h"

namespace understory {
namespace {

// An unreadable cell is sent only so that it can be quoted.
constexpr size_t kLongestUnreadable = 100;

// Whether the column's vocabulary is empty, as it is for a column that is still to be fitted.
bool IsUnfitted(const v1::ColumnInfo& info) {
  return info.has_vocabulary() && info.vocabulary().ByteSizeLong() == 0;
}

// Appends an entry to a dictionary, and returns its index.
int32_t AddEntry(std::string_view text, v1::Text& dictionary) {
  AppendText(text, dictionary);
  return dictionary.offsets().size() / sizeof(uint32_t) - 2;
}

}  // namespace

BatchWriter::BatchWriter(const v1::Model& model, const FileOptions& options, Note note)
    : model_(model),
      keep_going_(options.keep_going),
      spaces_(options.spaces),
      batch_bytes_(options.batch_bytes),
      note_(std::move(note)),
      kept_(options.keep.size()) {}

void BatchWriter::MakeColumns() {
  columns_.resize(model_.columns_size());
  for (int i = 0; i < model_.columns_size(); ++i) {
    const v1::ColumnInfo::Kind kind = model_.columns(i).kind();
    columns_[i].is_category =
        kind != v1::ColumnInfo::KIND_NUMBER && kind != v1::ColumnInfo::KIND_CODE;
    for (const std::string& text : model_.columns(i).vocabulary().texts()) {
      columns_[i].known.insert(text);
      columns_[i].known_loosely.emplace(LooseName(text), text);
    }
  }
}

std::string BatchWriter::UnseenExample(int column) const {
  return columns_.empty() ? "" : columns_[column].unseen_example;
}

v1::Text BatchWriter::AsText(const ColumnState& state, size_t rows) {
  v1::Text text;
  auto unreadable = state.unreadable.begin();
  for (size_t row = 0; row < rows; ++row) {
    const bool is_unreadable = unreadable != state.unreadable.end() && unreadable->first == row;
    AppendText(is_unreadable ? unreadable++->second : FormatNumber(state.numbers[row]), text);
  }
  return text;
}

absl::Status BatchWriter::Add(int column, std::string_view text, char decimal) {
  return AddCell(column, text, decimal, /*from_json=*/false);
}

absl::Status BatchWriter::AddCell(int column, std::string_view text, char decimal, bool from_json) {
  if (columns_.empty()) MakeColumns();
  ColumnState& state = columns_[column];
  const auto at_column = [&](const absl::Status& status) {
    return At(status, "column ", Quote(model_.columns(column).name()));
  };
  if (state.is_category) {
    auto found = state.index_of.find(text);
    if (found == state.index_of.end()) {
      const absl::StatusOr<int32_t> index = AddToDictionary(column, text, decimal, from_json);
      if (!index.ok()) return at_column(index.status());
      found = state.index_of.emplace(text, *index).first;
    }
    state.indices.push_back(found->second);
  } else if (const std::optional<double> number = ParseCell(text, decimal)) {
    state.numbers.push_back(*number);
  } else if (keep_going_) {
    // The server would take "1.234" as a number even where the file's decimal mark is a comma.
    const std::string shown = Printable(text.substr(0, kLongestUnreadable));
    state.unreadable.emplace_back(state.numbers.size(),
                                  ParseCell(shown, '.') ? shown + " (see --decimal)" : shown);
    state.numbers.push_back(0);
    text_bytes_ += kLongestUnreadable;
  } else if (model_.columns(column).kind() == v1::ColumnInfo::KIND_CODE) {
    return at_column(Invalid(
        Quote(text),
        " is not a number; the model does not store its categories, so give the category's code"));
  } else {
    const bool has_mark = std::ranges::any_of(text, absl::ascii_isdigit) &&
                          std::ranges::none_of(text, absl::ascii_isalpha);
    return at_column(Invalid(
        Quote(text), " is not a number; ",
        has_mark
            ? "remove any symbols or thousands separators, and set the decimal mark with --decimal"
            : "leave the cell empty if it is missing"));
  }
  return absl::OkStatus();
}

absl::Status BatchWriter::AddText(int column, std::string_view text) {
  RETURN_IF_ERROR(AddCell(column, text, '.', /*from_json=*/true));
  ColumnState& state = columns_[column];
  if (!text.empty() || !state.known.contains("")) return absl::OkStatus();
  state.indices.back() = AddEntry("", state.dictionary);  // It is a category, and not missing.
  return absl::OkStatus();
}

absl::Status BatchWriter::AddBool(int column, bool value) {
  if (columns_.empty()) MakeColumns();
  const v1::ColumnInfo& info = model_.columns(column);
  const std::string_view word = value ? "true" : "false";
  const auto& known = columns_[column].known_loosely;
  if (const auto found = known.find(word); found != known.end()) {
    return AddText(column, found->second);
  }
  if (!info.has_vocabulary() && info.type() == v1::VALUE_TYPE_TEXT) {
    return Invalid("column ", Quote(info.name()), ": ", word,
                   " is a boolean, but the column's categories are text; write it as text");
  }
  return AddText(column, !known.empty() || IsUnfitted(info) ? word : value ? "1" : "0");
}

// A CatBoost model does not list its categories, so a cell that is spelt differently than in
// training would silently match none. This refuses cells whose spelling is in doubt.
absl::StatusOr<std::string_view> BatchWriter::SpellForCatboost(const v1::ColumnInfo& info,
                                                               std::string_view text) const {
  const std::string_view bare = absl::StripAsciiWhitespace(text);
  if (bare != text && spaces_ == Spaces::kRefuse) {
    return Invalid(Quote(text), " has spaces around it, which training may or may not have had; ",
                   "pass --spaces keep or --spaces drop");
  }
  const bool is_flag = ParseBool(bare).has_value();
  if (info.type() == v1::VALUE_TYPE_UNSPECIFIED &&
      (is_flag || (ParseInteger(bare) && absl::StrContains(bare, '.')))) {
    return Invalid(Quote(text), " could be text or ", is_flag ? "a boolean" : "a whole number",
                   ", and the model does not say which; export it from Python with sample rows, or "
                   "set column_types in serving.json");
  }
  return spaces_ == Spaces::kDrop ? bare : text;
}

absl::StatusOr<int32_t> BatchWriter::AddToDictionary(int column, std::string_view text,
                                                     char decimal, bool from_json) {
  ColumnState& state = columns_[column];
  const v1::ColumnInfo& info = model_.columns(column);
  if (text.empty()) return -1;
  RETURN_IF_ERROR(CheckTextSize(text.size()));
  if (!IsUtf8(text)) {
    return Invalid(Quote(text), " is not valid Unicode");  // As a JSON escape can be.
  }
  text_bytes_ += std::ssize(text) + 4;
  // Without a vocabulary any text could be a category, "NA" and " x" too, so it is sent verbatim.
  const bool verbatim = info.kind() == v1::ColumnInfo::KIND_CATEGORY && !info.has_vocabulary() &&
                        info.type() != v1::VALUE_TYPE_INTEGER &&
                        info.type() != v1::VALUE_TYPE_BOOLEAN;
  if (!verbatim && !state.known.contains(text)) {
    text = absl::StripAsciiWhitespace(text);
    if (!state.known.contains(text) && IsMissingWord(text)) {
      if (IsUnfitted(info) && absl::EqualsIgnoreCase(text, "none") &&
          !std::exchange(state.none_noted, true)) {
        note_(absl::StrCat(
            "column ", Quote(info.name()), ": ", Quote(text),
            " is taken as missing; if it is a category, list the column's with --order"));
      }
      return -1;
    }
  }
  if (verbatim && !from_json) {
    ASSIGN_OR_RETURN(text, SpellForCatboost(info, text));
  }
  std::string value(text);
  if (!verbatim && decimal == ',' && !state.known.contains(text)) {
    if (IsUnfitted(info) && !ParseCell(text, ',') && ParseCell(text, '.') &&
        info.kind() == v1::ColumnInfo::KIND_UNSPECIFIED) {
      return Invalid(Quote(text),
                     " has a point, but the decimal mark is a comma; remove thousands separators, "
                     "set --decimal, or list the column in --categorical");
    }
    std::string with_point = absl::StrReplaceAll(text, {{",", "."}});
    if (ParseCell(text, ',') && (state.known.empty() || state.known.contains(with_point))) {
      text = value = std::move(with_point);
    }
  }
  NoteIfUnseen(text, state);
  return AddEntry(value, state.dictionary);
}

void BatchWriter::NoteIfUnseen(std::string_view text, ColumnState& state) {
  if (state.known.empty() || state.known.contains(text) || state.near_match_found) return;
  const auto near = state.known_loosely.find(LooseName(text));
  state.near_match_found = near != state.known_loosely.end();
  if (state.near_match_found) {
    state.unseen_example = absl::StrCat(Quote(text), " (the model has ", Quote(near->second), ")");
  }
  if (state.unseen_example.empty()) state.unseen_example = Quote(text);
}

void BatchWriter::LookForUnseen(int column, const TextCells& texts) {
  if (columns_.empty()) MakeColumns();
  for (size_t i = 0; i < texts.kinds.size(); ++i) {
    if (!texts.Entry(i).text.empty()) NoteIfUnseen(texts.Entry(i).text, columns_[column]);
  }
}

void BatchWriter::Keep(size_t column, TextCell cell) {
  kept_[column].Add(cell);
  text_bytes_ += std::ssize(cell.text);
}

Kept BatchWriter::TakeKept() {
  Kept kept;
  for (TextCells& cells : kept_) {
    kept.push_back(std::make_shared<KeptText>(std::exchange(cells, {})));
  }
  return kept;
}

bool BatchWriter::full() const {
  return rows_ * std::ssize(columns_) * 8 + text_bytes_ >= batch_bytes_;
}

v1::Batch BatchWriter::Take() {
  v1::Batch batch;
  for (size_t i = 0; i < columns_.size(); ++i) {
    ColumnState& state = columns_[i];
    v1::Column& column = *batch.add_columns();
    column.set_name(model_.columns(i).name());
    if (state.is_category) {
      if (state.dictionary.offsets().empty()) AppendText("", state.dictionary);
      column.mutable_text()->Swap(&state.dictionary);
      column.mutable_text()->set_indices(AsBytes(std::span(state.indices).first(rows_)));
    } else if (!state.unreadable.empty()) {
      *column.mutable_text() = AsText(state, rows_);
    } else {
      SetNumbers(*column.mutable_numbers(), std::span(state.numbers).first(rows_));
    }
    state.numbers.clear();
    state.unreadable.clear();
    state.indices.clear();
    state.index_of.clear();
  }
  batch.set_rows(std::exchange(rows_, 0));
  text_bytes_ = 0;
  return batch;
}

}  // namespace understory
