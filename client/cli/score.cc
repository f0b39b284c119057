// Implements `understory predict` and `understory explain`, which stream rows and write answers.
#include <algorithm>
#include <array>

#include "client/cli/answers.h"
#include "client/cli/input.h"
#include "client/cli/printer.h"
#include "client/cli/resumable_stream.h"
#include "client/cli/run.h"
#include "client/cli/verbs.h"
#include "models/base/files.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

constexpr uint32_t kPairsInTable = 5;

absl::StatusOr<std::unique_ptr<Writer>> WriterFor(const Command& command, const Report& report,
                                                  const Writer::Append& append) {
  if (command.format == Format::kParquet) return MakeParquetWriter(report, append);
  if (command.format == Format::kJsonl) return MakeJsonLinesPrinter(report, append);
  if (command.format == Format::kCsv) return MakeCsvWriter(report, append);
  if (!report.explains) return MakePredictionTablePrinter(report, append);
  return MakeChartPrinter(report, append, command.explain.top.value_or(kUsualTop),
                          Terminal::OfStandardOutput());
}

v1::ReasonOptions ReasonOptionsOf(const ExplainFlags& flags) {
  v1::ReasonOptions reasons;
  reasons.set_count(flags.top.value_or(0));
  reasons.set_outcome(flags.outcome);
  reasons.set_direction(static_cast<v1::ReasonOptions::Direction>(flags.direction));
  if (flags.min_size) reasons.set_min_size(*flags.min_size);
  reasons.mutable_exclude()->Assign(flags.exclude.begin(), flags.exclude.end());
  return reasons;
}

// Returns the options that go in the stream's first request.
absl::StatusOr<v1::ExplainRequest> FirstRequestOf(const Command& command, const v1::Model& model) {
  v1::ExplainRequest request;
  if (command.verb != Verb::kExplain) return request;
  ASSIGN_OR_RETURN(*request.mutable_options(), ExplainOptionsOf(command, model));
  if (!command.label.empty() && request.options().unit() != v1::UNIT_LOG_LOSS) {
    return Invalid("--label is for --unit log_loss; summarize compares labels with predictions");
  }
  if (command.explain.interactions != 0) {
    *request.mutable_pairs() =
        PairOptionsOf(command.explain, command.format == Format::kTable ? kPairsInTable : 0);
  }
  if (command.explain.reasons) *request.mutable_reasons() = ReasonOptionsOf(command.explain);
  return request;
}

Report ReportFor(const Command& command, const v1::Model& model, const v1::ExplainRequest& first) {
  const bool flags = std::ranges::any_of(model.columns(), [](const v1::ColumnInfo& column) {
    const v1::ColumnRules& rules = column.rules();
    return (column.has_vocabulary() && rules.unseen() == v1::ColumnRules::POLICY_UNSPECIFIED) ||
           std::ranges::count(std::array{rules.missing(), rules.unseen(), rules.out_of_range()},
                              v1::ColumnRules::POLICY_FLAG) > 0;
  });
  Report report{.model = model,
                .explains = command.verb == Verb::kExplain,
                .numbered = command.sample > 0,
                .has_problems = flags || command.files.keep_going,
                .top_pairs = first.pairs().top(),
                .kept = command.files.keep};
  if (!command.out.empty()) report.recorded = RecordedId(command, model.id());
  report.pair_outputs.assign(first.pairs().outputs().begin(), first.pairs().outputs().end());
  for (uint32_t i = 0; first.has_pairs() && first.pairs().outputs().empty() && i < model.outputs();
       ++i) {
    report.pair_outputs.push_back(i);
  }
  for (const uint32_t count : {4u, model.reasons().selection().count(), first.reasons().count()}) {
    if (first.has_reasons() && count > 0) report.reasons = count;
  }
  return report;
}

void SayTally(const Command& command, const AnswerReader::Tally& tally) {
  if (!command.out.empty()) {
    Say(absl::StrCat("wrote ", command.out, ": ", Count(tally.rows - tally.rejected, "row"),
                     " scored, ", tally.flagged, " flagged, ", tally.rejected, " rejected"));
  } else if (tally.rejected > 0) {
    Say(absl::StrCat(tally.rejected, " of ", tally.rows, " rows were rejected"));
  }
}

}  // namespace

absl::Status Score(const Command& command, const Client& client, const v1::Model& model) {
  const bool charts = command.verb == Verb::kExplain && command.format == Format::kTable &&
                      !command.explain.reasons;
  ASSIGN_OR_RETURN(v1::ExplainRequest first, FirstRequestOf(command, model));
  Input input(Input::SourceOf(command), model);
  std::unique_ptr<DraftFile> file;
  if (!command.out.empty()) {
    ASSIGN_OR_RETURN(file, DraftFile::Create(command.out));
  }
  const auto append = [&](std::string_view bytes) {
    return file != nullptr ? file->Append(bytes) : Print(bytes);
  };
  SentRows sent;
  AnswerReader answers(
      ReportFor(command, model, first),
      [&](const Report& report) { return WriterFor(command, report, append); }, sent);

  int64_t rows = 0;
  bool is_first = true;
  const auto source = [&](auto& request) -> absl::StatusOr<bool> {
    if constexpr (requires { request.options(); }) {
      if (is_first) request = std::move(first);
      request.set_reason_table(command.explain.reasons);
    }
    request.set_model(PinnedName(model));
    request.set_reproducible(command.reproducible);
    request.set_keep_going(command.files.keep_going);
    ASSIGN_OR_RETURN(const bool more, input.Next(*request.mutable_batch()));
    if (!more) request.clear_batch();
    // Even with no rows, the options are checked and the header is written.
    if (!std::exchange(is_first, false) && !more) return false;
    rows += request.batch().rows();
    sent.Add(request.batch().rows(), input.kept(), charts ? request.batch() : v1::Batch());
    return true;
  };
  const auto sink = [&](const auto& reply) { return answers.Read(reply); };
  absl::Status status = command.verb == Verb::kExplain
                            ? ResumableStream<v1::ExplainRequest, v1::ExplainResponse>::Run(
                                  command, client, &Client::ExplainStream, model, source, sink)
                            : ResumableStream<v1::PredictRequest, v1::PredictResponse>::Run(
                                  command, client, &Client::PredictStream, model, source, sink);
  if (status.ok()) status = answers.Finish(rows);
  if (status.ok() && file != nullptr) status = file->Commit();
  input.NoteUnseen(answers.tally().unseen);
  if (answers.report().rescaled &&
      (command.format == Format::kCsv || command.format == Format::kParquet)) {
    Say(RescaledNote(answers.report().unit));
  }
  if (status.ok() || file == nullptr) {
    SayTally(command, answers.tally());
  } else if (!command.files.keep_going && RowError::Of(status).row) {
    Say("nothing was written; with --keep-going, a rejected row gets a line that says why");
  }
  if (const AnswerReader::Tally& tally = answers.tally();
      status.ok() && file != nullptr && tally.rows > 0 && tally.rejected == tally.rows) {
    return Invalid("no row could be scored; the file's problems say why");
  }
  return input.Locate(status);
}

}  // namespace understory::cli
