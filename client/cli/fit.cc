// Implements `understory fit`, which streams training rows and saves the fitted preprocessing.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "client/cli/input.h"
#include "client/cli/printer.h"
#include "client/cli/run.h"
#include "client/cli/verbs.h"
#include "client/files/cell_text.h"
#include "google/protobuf/util/json_util.h"
#include "models/base/files.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/row_error.h"
#include "models/batch/wire.h"

namespace understory::cli {
namespace {

using State = v1::Preprocessing;

v1::Vocabulary VocabularyOf(std::string_view list) {
  v1::Vocabulary texts;
  v1::Vocabulary integers;
  v1::Vocabulary booleans;
  for (const std::string_view item : absl::StrSplit(list, ',')) {
    const std::string_view text = absl::StripAsciiWhitespace(item);
    texts.add_texts(text);
    const std::optional<int64_t> integer = ParseInteger(text);
    if (integer && absl::StrCat(*integer) == text) integers.add_integers(*integer);
    if (const std::optional<bool> flag = ParseBool(text)) booleans.add_booleans(*flag);
  }
  if (booleans.booleans_size() == texts.texts_size()) return booleans;
  return integers.integers_size() == texts.texts_size() ? integers : texts;
}

// Respells names in the flags as the header has them, since requests must match the saved names.
void Respell(const std::vector<std::string>& header, Command& command) {
  const auto respell = [&](std::string& name) {
    const auto found = std::ranges::find(header, LooseName(name), LooseName);
    if (!name.empty() && std::ranges::count(header, name) == 0 && found != header.end()) {
      name = *found;
    }
  };
  std::ranges::for_each(command.fit.categorical, respell);
  std::ranges::for_each(command.fit.continuous, respell);
  respell(command.label);
  respell(command.fit.training);
  const auto respell_key = [&](std::string& setting, size_t end) {
    std::string name = setting.substr(0, end);
    respell(name);
    setting.replace(0, end, name);
  };
  for (std::string& order : command.fit.orders) respell_key(order, order.find('='));
  for (std::string& constant : command.fit.constants) respell_key(constant, constant.rfind('='));
}

absl::StatusOr<v1::FitOptions> OptionsOf(const Command& command) {
  const FitFlags& flags = command.fit;
  v1::FitOptions options;
  options.mutable_categorical()->Assign(flags.categorical.begin(), flags.categorical.end());
  options.mutable_continuous()->Assign(flags.continuous.begin(), flags.continuous.end());
  options.set_label(command.label);
  options.set_label_is_class(flags.label_is_class);
  options.set_fill(static_cast<v1::FitOptions::Fill>(flags.fill));
  options.set_no_flags(flags.no_flags);
  options.set_no_normalize(flags.no_normalize);
  options.set_pass_missing(flags.pass_missing);
  options.set_min_count(flags.min_count);
  for (const std::string& setting : flags.constants) {
    const size_t at = setting.rfind('=');
    const std::optional<double> value =
        at == setting.npos ? std::nullopt : ParseDouble(setting.substr(at + 1));
    if (!value) return Invalid("--constant ", Quote(setting), " must be COLUMN=NUMBER");
    (*options.mutable_constants())[setting.substr(0, at)] = *value;
  }
  for (const std::string& setting : flags.orders) {
    const size_t at = setting.find('=');
    if (at == setting.npos || at + 1 == setting.size()) {
      return Invalid("--order ", Quote(setting), " must be COLUMN=A,B,...");
    }
    (*options.mutable_orders())[setting.substr(0, at)] = VocabularyOf(setting.substr(at + 1));
  }
  return options;
}

// Lists in `table` the columns to read from the files, with the --training column last.
absl::Status ChooseColumns(const Command& command, const v1::FitOptions& options,
                           const absl::StatusOr<std::vector<std::string>>& header,
                           v1::Model& table) {
  const FitFlags& flags = command.fit;
  std::vector<std::string> names = flags.categorical;
  names.insert(names.end(), flags.continuous.begin(), flags.continuous.end());
  if (names.empty()) {
    ASSIGN_OR_RETURN(names, header);
    std::erase(names, command.label);
    std::erase(names, flags.training);
  }
  for (const std::string& name : {command.label, flags.training}) {
    if (!name.empty()) names.push_back(name);
  }
  for (const std::string& name : names) {
    if (std::ranges::count(table.columns(), name, &v1::ColumnInfo::name) > 0) {
      return Invalid("column ", Quote(name), " is named twice");
    }
    v1::ColumnInfo& column = *table.add_columns() = UntypedColumn(name);
    if (std::ranges::count(flags.categorical, name) > 0) {
      column.set_kind(v1::ColumnInfo::KIND_CATEGORY);
    }
    if (std::ranges::count(flags.continuous, name) > 0) {
      column.set_kind(v1::ColumnInfo::KIND_NUMBER);
    }
    if (options.orders().contains(name)) *column.mutable_vocabulary() = options.orders().at(name);
  }
  return absl::OkStatus();
}

// Reads the --training marks from the batch's last column. `rows_before` numbers rows in errors.
absl::StatusOr<v1::Numbers> MarksOf(const v1::Batch& batch, int64_t rows_before) {
  const v1::Column& column = *batch.columns().rbegin();
  ASSIGN_OR_RETURN(const Cells cells, ViewColumn(column, batch.rows(), rows_before));
  std::vector<uint8_t> marks;
  for (uint32_t row = 0; row < batch.rows(); ++row) {
    const std::string text = CellText(cells, row, 0);
    const double mark = ParseCell(text, '.').value_or(-1);
    if (mark != 0 && mark != 1) {
      return AtCell(
          Invalid(Quote(text), " must be true or 1 for a training row, and else false or 0"),
          rows_before + row, column.name());
    }
    marks.push_back(mark == 1 ? 1 : 0);
  }
  v1::Numbers numbers;
  return SetNumbers(numbers, marks);
}

std::string Details(const v1::Vocabulary* vocabulary, const v1::Distribution& distribution) {
  const auto& quantiles = distribution.quantiles();
  std::string text = vocabulary != nullptr ? FirstCategories(*vocabulary, 3)
                     : quantiles.empty()
                         ? ""
                         : absl::StrFormat("%.7g to %.7g", quantiles[0], *quantiles.rbegin());
  const int64_t missing = std::llround(distribution.missing_share() * distribution.rows());
  if (missing > 0) absl::StrAppend(&text, text.empty() ? "" : "; ", missing, " missing");
  return text;
}

std::string ReportOf(const State& state) {
  std::map<std::string, double> fills;
  for (const State::Feature& feature : state.features()) {
    if (!feature.steps().empty() && feature.steps(0).has_fill()) {
      fills[feature.column()] = feature.steps(0).fill().value();
    }
  }
  int width = WidthOf(state.label().name());
  for (const State::Column& column : state.columns()) {
    width = std::max(width, WidthOf(column.name()));
  }
  std::string out;
  const auto add = [&](const auto& column, const char* kind) {
    absl::StrAppendFormat(
        &out, "%s  %-11s  %s%s\n", Fit(column.name(), width), kind,
        Details(column.has_vocabulary() ? &column.vocabulary() : nullptr, column.distribution()),
        fills.contains(column.name()) ? absl::StrFormat(", filled with %.7g", fills[column.name()])
                                      : "");
  };
  for (const State::Column& column : state.columns()) {
    add(column, column.has_vocabulary() ? "categorical" : "continuous");
  }
  if (state.has_label()) add(state.label(), state.label().has_vocabulary() ? "classes" : "target");
  return out;
}

}  // namespace

absl::Status Fit(Command command, const Client& client) {
  Input input({command.rows, command.files}, {});
  const absl::StatusOr<std::vector<std::string>> header = input.ColumnNames();
  if (header.ok()) Respell(*header, command);
  ASSIGN_OR_RETURN(v1::FitOptions options, OptionsOf(command));
  options.set_untyped(!input.IsTyped());
  RETURN_IF_ERROR(ChooseColumns(command, options, header, input.model()));
  bool is_first = true;
  int64_t rows = 0;
  ASSIGN_OR_RETURN(const v1::FitResponse fitted,
                   client.Fit([&](v1::FitRequest& request) -> absl::StatusOr<bool> {
                     if (std::exchange(is_first, false)) *request.mutable_options() = options;
                     v1::Batch& batch = *request.mutable_batch();
                     ASSIGN_OR_RETURN(const bool more, input.Next(batch));
                     if (more && batch.columns().empty()) {
                       return Invalid("a fit needs named columns, which LIBSVM lacks");
                     }
                     if (more && !command.fit.training.empty()) {
                       ASSIGN_OR_RETURN(*request.mutable_training(), MarksOf(batch, rows));
                       rows += batch.rows();
                       batch.mutable_columns()->RemoveLast();
                     }
                     return more;
                   }));

  std::string json;
  RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(fitted.preprocessing(), &json,
                                                              {.add_whitespace = true,
                                                               .preserve_proto_field_names = true,
                                                               .unquote_int64_if_possible = true}));
  // Protobuf escapes < and > for web pages, which would show the class ">50K" as "\u003e50K".
  RETURN_IF_ERROR(WriteFileAtomically(
      command.out,
      absl::StrReplaceAll(json, {{"\\\\", "\\\\"}, {"\\u003c", "<"}, {"\\u003e", ">"}})));
  for (const std::string& note : fitted.notes()) Say(note);
  Say(absl::StrCat(
      "fitted ", Count(fitted.preprocessing().features_size(), "feature"), " to ",
      fitted.training_rows(),
      fitted.rows() > fitted.training_rows() ? absl::StrCat(" of ", fitted.rows()) : "",
      " rows on ", fitted.device(), ", and wrote ", command.out));
  std::string out = ReportOf(fitted.preprocessing());
  return Print(out);
}

}  // namespace understory::cli
