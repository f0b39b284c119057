#include "client/cli/run.h"

#include <cerrno>
#include <cstdio>

#include "client/cli/answers.h"
#include "client/cli/printer.h"
#include "client/files/row_files.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

constexpr absl::Duration kPatience = absl::Seconds(30);

absl::Status Flush(std::string& out) {
  const bool written =
      std::fwrite(out.data(), 1, out.size(), stdout) == out.size() && std::fflush(stdout) == 0;
  out.clear();
  return written ? absl::OkStatus() : absl::ErrnoToStatus(errno, "cannot write the results");
}

std::unique_ptr<Printer> PrinterFor(const Command& command, const v1::Model& model) {
  const bool explains = command.verb == Verb::kExplain;
  if (command.format == Format::kJsonl) return MakeJsonLinesPrinter(model);
  if (command.format == Format::kCsv) return MakeCsvPrinter(model, explains);
  return explains ? MakeChartPrinter(model, command.top, Terminal::OfStandardOutput())
                  : MakePredictionTablePrinter(model);
}

void NoteUnseen(const v1::Model& model, const AnswerReader& answers, const RowFiles& files) {
  for (int i = 0; i < model.columns_size(); ++i) {
    const auto found = answers.unseen().find(model.columns(i).name());
    if (found == answers.unseen().end()) continue;
    Say(absl::StrCat("column ", Quote(found->first), ": ", Count(found->second, "cell"),
                     " held a category not seen in training, read as missing",
                     files.UnseenExample(i).empty() ? "" : ", such as " + files.UnseenExample(i)));
  }
}

absl::Status Score(const Command& command, const Client& client, const v1::Model& model) {
  const std::unique_ptr<Printer> printer = PrinterFor(command, model);
  const bool charts = command.verb == Verb::kExplain && command.format == Format::kTable;
  RowFiles files(command.rows, model, command.files, Say);
  SentBatches sent;
  AnswerReader answers(model, *printer, sent);
  std::string out;
  printer->PrintHeader(out);

  const auto source = [&](auto& request) -> absl::StatusOr<bool> {
    // The version that was described, even if a newer one has arrived since.
    request.set_model(absl::StrCat(model.id().name(), ":", model.id().version()));
    request.set_reproducible(command.reproducible);
    ASSIGN_OR_RETURN(const bool more, files.Next(*request.mutable_batch()));
    if (more && charts) sent.Add(request.batch());
    return more;
  };
  const auto sink = [&](const auto& reply) {
    RETURN_IF_ERROR(answers.Read(reply, out));
    return Flush(out);
  };
  const absl::Status status = command.verb == Verb::kExplain ? client.ExplainStream(source, sink)
                                                             : client.PredictStream(source, sink);
  NoteUnseen(model, answers, files);
  return status.ok() ? Flush(out) : status;
}

}  // namespace

void Say(const std::string& message) {
  std::fputs(absl::StrCat("understory: ", Printable(message), "\n").c_str(), stderr);
}

absl::Status Run(const Command& command, const Client& client, const std::string& model) {
  const absl::StatusOr<v1::Model> description = client.WithTimeout(kPatience).GetModel(model);
  if (absl::IsUnavailable(description.status()) || absl::IsDeadlineExceeded(description.status())) {
    return At(description.status(), "cannot reach a server at ", command.server);
  }
  RETURN_IF_ERROR(description.status());
  if (command.verb != Verb::kDescribe) return Score(command, client, *description);
  std::string out = DescribeModel(*description, command.server.empty());
  return Flush(out);
}

}  // namespace understory::cli
