// Implements `understory what-if` and `understory recourse`, whose replies come a row at a time.
#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "client/cli/answers.h"
#include "client/cli/input.h"
#include "client/cli/resumable_stream.h"
#include "client/cli/run.h"
#include "client/cli/vary_forms.h"
#include "models/batch/bytes.h"

namespace understory::cli {
namespace {

// Prints each reply with what is known of its row: its number, kept cells and problems.
template <typename Form>
class RowPrinter {
 public:
  RowPrinter(const Command& command, const v1::Model& model) : command_(command), form_{model} {
    std::vector<std::string> taken = form_.Header();
    for (std::string& name : AnswerHeader(model)) taken.push_back(std::move(name));
    taken.emplace_back("problems");
    cells_ = taken.size();
    std::vector<std::string> all = taken;
    all.insert(all.end(), {"row", "error", "curves", "before", "alternatives"});
    kept_ = KeptNames({.model = model, .kept = command.files.keep}, all);
    if (command.format != Format::kCsv) return;
    for (const std::string& name : kept_) header_ += CsvCell(name) + ",";
    absl::StrAppend(&header_, "row,", absl::StrJoin(taken, ","), "\n");
  }

  absl::Status Write(const Form::Reply& reply, SentRows& sent) {
    const SentRows::Request* request = sent.Find(reply.rows());
    if (request == nullptr || reply.results_size() > 1 ||
        std::cmp_not_equal(reply.results_size(), reply.rows().count()) ||
        (!reply.results().empty() && !form_.Fits(reply.results(0)))) {
      return absl::DataLossError("the server's reply does not fit its model");
    }
    if (reply.results().empty()) return Print(std::exchange(header_, ""));
    const uint32_t place = reply.rows().first() - request->first;
    std::vector<TextCells> kept;
    for (const auto& column : SelectKept(request->kept, {&place, 1})) {
      ASSIGN_OR_RETURN(kept.emplace_back(), At(column->AsText(), "a kept column"));
    }
    const std::string& ids = request->batch.ids().numbers().values();
    const int64_t row = 1 + (ids.empty() ? reply.rows().first() : View<int64_t>(ids)[place]);
    const std::vector<v1::RowProblem> problems(reply.problems().begin(), reply.problems().end());
    return Print(std::exchange(header_, "") + Lines(reply, row, kept, problems));
  }

  int64_t rejected = 0;

 private:
  std::string Lines(const Form::Reply& reply, int64_t row, const std::vector<TextCells>& kept,
                    std::span<const v1::RowProblem> problems) {
    const auto& result = reply.results(0);
    const bool is_rejected = !problems.empty() && !problems[0].error().empty();
    rejected += is_rejected;
    const std::string trouble = ProblemsText(problems);
    std::string start, out;
    for (size_t i = 0; i < kept.size(); ++i) {
      const TextCell cell = kept[i].At(0);
      if (command_.format == Format::kJsonl) cell.AppendAsJson(start += JsonString(kept_[i]) + ":");
      if (command_.format == Format::kCsv) start += CsvCell(cell.text, LineEnds::kKeep);
      if (command_.format == Format::kTable) absl::StrAppend(&start, " ", kept_[i], "=", cell.text);
      start += ',';
    }
    if (command_.format == Format::kJsonl) {
      if (command_.sample > 0) absl::StrAppend(&start, "\"row\":", row, ",");
      if (is_rejected) return absl::StrCat("{", start, "\"error\":", JsonString(trouble), "}\n");
      for (const v1::RowProblem& flag : problems) {
        absl::StrAppend(&out, out.empty() ? ",\"problems\":{" : ",", JsonString(flag.column()),
                        ":\"", NameOf(flag.kind()), "\"");
      }
      return absl::StrCat("{", start, form_.Json(result), out, out.empty() ? "}\n" : "}}\n");
    }
    if (command_.format == Format::kCsv) {
      for (const std::string& line :
           is_rejected ? std::vector{std::string(cells_ - 2, ',')} : form_.CsvLines(result)) {
        absl::StrAppend(&out, start, row, ",", line, ",", CsvCell(trouble), "\n");
      }
      return out;
    }
    if (!start.empty()) start = " (" + Printable(start.substr(1, start.size() - 2)) + ")";
    if (is_rejected) return absl::StrCat("row ", row, start, ": rejected: ", trouble, "\n");
    return absl::StrCat("row ", row, start, trouble.empty() ? "" : " [" + trouble + "]",
                        form_.Text(result));
  }

  const Command& command_;
  const Form form_;
  std::vector<std::string> kept_;
  size_t cells_ = 0;    // In a CSV line, after the row's number.
  std::string header_;  // Until it has been printed.
};

template <typename Form, typename Request>
absl::Status Vary(const Command& command, const Client& client, const v1::Model& model,
                  Request options) {
  RETURN_IF_ERROR(
      ReadVaryFlags(command.vary, model, *options.mutable_vary(), *options.mutable_limits()));
  options.set_model(PinnedName(model));
  options.set_keep_going(command.files.keep_going);
  Input input(Input::SourceOf(command), model);
  RowPrinter<Form> printer(command, model);
  SentRows sent;
  std::map<std::string, uint64_t> unseen;
  bool is_first = true;
  const absl::Status status = ResumableStream<Request, typename Form::Reply>::Run(
      command, client, Form::kMethod, model,
      [&](Request& request) -> absl::StatusOr<bool> {
        request = options;
        ASSIGN_OR_RETURN(const bool more, input.Next(*request.mutable_batch()));
        if (!more) request.clear_batch();
        v1::Batch numbers;
        if (command.sample > 0) *numbers.mutable_ids() = request.batch().ids();
        sent.Add(request.batch().rows(), input.kept(), std::move(numbers));
        // Even with no rows, the options are checked and the header is written.
        return std::exchange(is_first, false) || more;
      },
      [&](const Form::Reply& reply) {
        for (const v1::ColumnCounts& counts : reply.counts()) {
          if (counts.unseen() > 0) unseen[counts.column()] += counts.unseen();
        }
        return printer.Write(reply, sent);
      });
  input.NoteUnseen(unseen);
  if (printer.rejected > 0) Say("rejected " + Count(printer.rejected, "row"));
  return input.Locate(status);
}

}  // namespace

absl::Status WhatIf(const Command& command, const Client& client, const v1::Model& model) {
  return Vary<CurvesForm>(command, client, model, v1::WhatIfRequest());
}

absl::Status Recourse(const Command& command, const Client& client, const v1::Model& model) {
  const RecourseFlags& flags = command.recourse;
  v1::RecourseRequest request;
  request.set_to(flags.to);
  if (flags.min_prediction) request.set_min_prediction(*flags.min_prediction);
  if (flags.max_prediction) request.set_max_prediction(*flags.max_prediction);
  if (flags.output) request.set_output(*flags.output);
  if (flags.min_score) request.set_min_score(*flags.min_score);
  if (flags.max_score) request.set_max_score(*flags.max_score);
  if (flags.alternatives) request.set_alternatives(*flags.alternatives);
  if (flags.seconds) request.set_seconds(*flags.seconds);
  return Vary<RecourseForm>(command, client, model, std::move(request));
}

}  // namespace understory::cli
