// Implements `understory compare`, which says what a second version would decide otherwise, and
// why.
#include <algorithm>
#include <numeric>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/answers.h"
#include "client/cli/chart.h"
#include "client/cli/input.h"
#include "client/cli/logged_decisions.h"
#include "client/cli/printer.h"
#include "client/cli/quality_text.h"
#include "client/cli/run.h"
#include "client/cli/verbs.h"
#include "client/files/data_text.h"
#include "models/base/status.h"

namespace understory::cli {
namespace {

constexpr int64_t kChangesInTable = 10;
constexpr int64_t kChangesInJson = 10'000;

// The first version, with the columns that only the second takes as well.
absl::StatusOr<v1::Model> WithColumnsOfBoth(v1::Model both, const v1::Model& second) {
  if (both.positional() != second.positional() ||
      (both.positional() && both.columns_size() != second.columns_size())) {
    return Invalid(
        "a version without column names can be compared only with one of as many columns");
  }
  std::map<std::string, int> places;
  for (const v1::ColumnInfo& column : both.columns()) places.emplace(column.name(), places.size());
  for (const v1::ColumnInfo& column : second.columns()) {
    if (!places.contains(column.name())) *both.add_columns() = column;
  }
  return both;
}

// Lists the rows whose decision changed: all of them in CSV, and otherwise the first few.
class ChangeList {
 public:
  ChangeList(Format format, std::vector<std::string> kept)
      : format_(format), kept_(std::move(kept)) {
    if (format != Format::kCsv) return;
    for (const std::string& name : kept_) text += CsvCell(name) + ",";
    text += "row,before,after,prediction_before,prediction_after,causes\n";
  }

  absl::Status Add(const v1::CompareResponse& reply, SentRows& sent) {
    const SentRows::Request* request = sent.Find(reply.rows());
    for (v1::ChangedRow changed : reply.changed()) {
      if (request == nullptr || changed.row() - reply.rows().first() >= reply.rows().count()) {
        return absl::DataLossError("the server's reply does not fit its request");
      }
      if (format_ != Format::kCsv &&
          listed >= (format_ == Format::kTable ? kChangesInTable : kChangesInJson)) {
        break;
      }
      const uint32_t place = changed.row() - request->first;
      std::vector<TextCells> cells;
      for (const auto& column : SelectKept(request->kept, {&place, 1})) {
        ASSIGN_OR_RETURN(cells.emplace_back(), At(column->AsText(), "a kept column"));
      }
      const std::string& ids = request->batch.ids().numbers().values();
      changed.set_row(1 + (ids.empty() ? changed.row() : View<int64_t>(ids)[place]));
      Append(changed, cells);
      ++listed;
    }
    return format_ == Format::kCsv ? Print(std::exchange(text, "")) : absl::OkStatus();
  }

  std::string text;
  int64_t listed = 0;

 private:
  void Append(const v1::ChangedRow& changed, const std::vector<TextCells>& cells) {
    const std::string causes =
        absl::StrJoin(changed.causes(), ", ", [](std::string* out, const auto& cause) {
          absl::StrAppendFormat(out, "%s %+.3g", cause.name(), cause.difference());
        });
    std::string kept;
    for (size_t i = 0; i < kept_.size(); ++i) {
      const TextCell cell = cells[i].At(0);
      if (format_ == Format::kJsonl) {
        cell.AppendAsJson(kept += (i > 0 ? "," : "") + JsonString(kept_[i]) + ":");
      }
      if (format_ == Format::kCsv) kept += CsvCell(cell.text, LineEnds::kKeep) + ",";
      if (format_ == Format::kTable && !cell.text.empty()) {
        absl::StrAppend(&kept, ", ", kept_[i], " ", cell.text);
      }
    }
    if (format_ == Format::kJsonl) {
      absl::StrAppend(&text, text.empty() ? "" : ",", R"({"kept":{)", kept, "},",
                      JsonFields(changed), "}");
    } else if (format_ == Format::kCsv) {
      const auto numbers = [](const auto& values) {
        return absl::StrJoin(values, " ",
                             [](std::string* out, double value) { AppendNumber(value, *out); });
      };
      absl::StrAppend(&text, kept, changed.row(), ",", CsvCell(changed.before()), ",",
                      CsvCell(changed.after()), ",", numbers(changed.prediction_before()), ",",
                      numbers(changed.prediction_after()), ",", CsvCell(causes), "\n");
    } else {
      text += Terminal::OfStandardOutput().Wrap(
          Printable(absl::StrCat("row ", changed.row(), kept, ": ", changed.before(), " → ",
                                 changed.after(), causes.empty() ? "" : ", moved by ", causes)),
          2);
    }
  }

  const Format format_;
  const std::vector<std::string> kept_;
};

std::string ComparisonAsChart(const v1::CompareResponse& reply, const ChangeList& changes,
                              const v1::Model& model, int top) {
  const Terminal terminal = Terminal::OfStandardOutput();
  const auto heading = [&](const std::string& words) {
    return terminal.Paint("1", terminal.Wrap(words, 0));
  };
  const v1::Comparison& all = reply.all();
  std::string out = heading(
      model.classes().empty()
          ? Count(all.rows(), "row")
          : absl::StrFormat("%d of %s change (%.3g%%)", all.decisions_changed(),
                            Count(all.rows(), "decision"),
                            100.0 * all.decisions_changed() / std::max<uint64_t>(all.rows(), 1)));
  for (const v1::Comparison::Move& move : all.moves()) {
    out += terminal.Wrap(
        Printable(absl::StrCat(move.before(), " → ", move.after(), ": ", move.rows())), 2);
  }
  out += terminal.Wrap(absl::StrFormat("Predictions move by %.3g on average, and by %.3g at most.",
                                       all.mean_absolute_difference(), all.largest_difference()),
                       2);
  std::vector<Bar> bars;
  for (const v1::Comparison::Column& column : all.columns()) {
    const double size = std::reduce(column.mean_absolute().begin(), column.mean_absolute().end());
    const std::string mean =
        column.mean_size() == 1 ? absl::StrFormat("mean %+.3g", column.mean(0)) : "";
    if (std::ssize(bars) < top && size > 0) {
      bars.push_back({column.name(), mean, 0, size, Bar::Kind::kSize});
    }
  }
  if (!bars.empty()) {
    out += "\n" + heading(absl::StrCat("Mean size of the change in each contribution to the ",
                                       NameOf(reply.unit())));
    if (model.outputs() == 1) out += SignNote(model, reply.unit(), 0, terminal);
    DrawChart(bars, terminal, out);
    if (reply.rescaled()) out += terminal.Wrap(RescaledNote(reply.unit()), 2);
  }
  DrawFigures({{"before", QualityFigures(all.before(), model)},
               {"after", QualityFigures(all.after(), model)}},
              terminal, out);
  for (const v1::Comparison& group : reply.groups()) {
    out += "\n" +
           heading(absl::StrCat(
               Printable(GroupName(group.group())), ": ", Count(group.rows(), "row"), ", ",
               group.decisions_changed(), " changed",
               group.columns().empty() ? "" : ", most by " + Printable(group.columns(0).name())));
    out.pop_back();
    DrawFigures({{"before", QualityFigures(group.before(), model)},
                 {"after", QualityFigures(group.after(), model)}},
                terminal, out);
  }
  if (changes.listed == 0) return out;
  return out + "\n" + heading("The first changes; --format csv lists them all") + changes.text;
}

}  // namespace

absl::Status Compare(const Command& command, const Client& client, const v1::Model& model) {
  ASSIGN_OR_RETURN(const auto second,
                   client.GetModel(command.server.empty() ? "local:2" : command.other));
  ASSIGN_OR_RETURN(const v1::Model both, WithColumnsOfBoth(model, second.model()));
  ASSIGN_OR_RETURN(const v1::ExplainOptions options, ExplainOptionsOf(command, both));
  Input input(Input::SourceOf(command), both);
  std::optional<LoggedDecisions> logged;
  if (IsDecisionLog(command.rows[0])) {
    if (!command.label.empty() || !command.weight.empty() || !command.files.keep.empty() ||
        command.sample > 0) {
      return Invalid("a decision log takes no --label, --weight, --keep or --sample");
    }
    ASSIGN_OR_RETURN(LogReader log, LogReader::Open(command.rows));
    logged.emplace(std::move(log), command, both);
  }
  ChangeList changes(command.format, logged ? LoggedDecisions::kKept : command.files.keep);
  SentRows sent;
  v1::CompareResponse totals;
  bool is_first = true;
  absl::Status reading;  // If that fails, the server's complaint is only a consequence.
  const absl::Status status = client.Compare(
      [&](v1::CompareRequest& request) -> absl::StatusOr<bool> {
        request.set_model(PinnedName(model));
        request.set_other(PinnedName(second.model()));
        request.set_keep_going(command.files.keep_going || logged);
        request.set_unit(options.unit());
        if (is_first && options.has_background()) {
          *request.mutable_background() = options.background();
        }
        v1::Batch& batch = *request.mutable_batch();
        const absl::StatusOr<bool> more = logged ? logged->Next(batch) : input.Next(batch);
        RETURN_IF_ERROR(reading = more.status());
        if (!*more) request.clear_batch();
        v1::Batch numbers;
        if (command.sample > 0) *numbers.mutable_ids() = request.batch().ids();
        sent.Add(request.batch().rows(), logged ? logged->kept() : input.kept(),
                 std::move(numbers));
        return std::exchange(is_first, false) || *more;
      },
      [&](const v1::CompareResponse& reply) {
        if (reply.has_all()) totals = reply;
        return reply.has_all() ? absl::OkStatus() : changes.Add(reply, sent);
      });
  RETURN_IF_ERROR(input.Locate(reading.ok() ? status : reading));
  if (!logged) input.NoteUnseenExamples("");
  const v1::Comparison& all = totals.all();
  if (all.rejected_before() + all.rejected_after() > 0) {
    Say(absl::StrCat("rows were left out: the first version rejected ", all.rejected_before(),
                     ", and the second ", all.rejected_after()));
  }
  if (command.format == Format::kCsv) return Print(changes.text);
  if (command.format == Format::kTable) {
    return Print(
        ComparisonAsChart(totals, changes, model, command.explain.top.value_or(kUsualTop)));
  }
  return Print(absl::StrCat("{", JsonFields(all), R"(,"unit":")",
                            all.columns().empty() ? "" : NameOf(totals.unit()), R"(","groups":[)",
                            absl::StrJoin(totals.groups(), ",",
                                          [](std::string* out, const auto& group) {
                                            *out += "{" + JsonFields(group) + "}";
                                          }),
                            R"(],"changed":[)", changes.text, "]}\n"));
}

}  // namespace understory::cli
