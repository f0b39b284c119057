#include "client/cli/run.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>

#include "client/cli/answers.h"
#include "client/cli/printer.h"
#include "client/cli/progress.h"
#include "client/cpp/sampler.h"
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

std::unique_ptr<Printer> PrinterFor(const Command& command, const Report& report) {
  if (command.format == Format::kJsonl) return MakeJsonLinesPrinter(report);
  if (command.format == Format::kCsv) return MakeCsvPrinter(report);
  return report.explains ? MakeChartPrinter(report, command.top, Terminal::OfStandardOutput())
                         : MakePredictionTablePrinter(report);
}

Report ReportFor(const Command& command, const v1::Model& model) {
  const bool flags = std::ranges::any_of(model.columns(), [](const v1::ColumnInfo& column) {
    const v1::ColumnRules& rules = column.rules();
    return std::ranges::count(std::array{rules.missing(), rules.unseen(), rules.out_of_range()},
                              v1::ColumnRules::POLICY_FLAG) > 0;
  });
  return {.model = model,
          .explains = command.verb == Verb::kExplain,
          .sparse = command.sparse,
          .numbered = command.sample > 0,
          .has_problems = flags || command.files.keep_going};
}

// The command's rows: all that its files hold, or a sample of them.
class Input {
 public:
  Input(const Command& command, RowFiles& files) : command_(command), files_(files) {}

  absl::StatusOr<bool> Next(v1::Batch& batch) {
    if (command_.sample == 0) return Read(batch);
    if (!sample_) {
      Sampler sampler(command_.sample, command_.seed);
      for (bool more = true; more;) {
        ASSIGN_OR_RETURN(more, Read(batch));
        if (more) RETURN_IF_ERROR(sampler.Add(std::move(batch)));
      }
      sample_ = std::move(sampler).Take();
    }
    if (sample_->empty()) return false;
    batch = std::move(sample_->front());
    sample_->pop_front();
    return true;
  }

 private:
  absl::StatusOr<bool> Read(v1::Batch& batch) {
    ASSIGN_OR_RETURN(const bool more, files_.Next(batch));
    if (more) progress_.Show(rows_ += batch.rows(), files_.ShareRead());
    return more;
  }

  const Command& command_;
  RowFiles& files_;
  Progress progress_;
  int64_t rows_ = 0;
  std::optional<std::deque<v1::Batch>> sample_;
};

void NoteUnseen(const v1::Model& model, const AnswerReader& answers, const RowFiles& files) {
  for (int i = 0; i < model.columns_size(); ++i) {
    const auto found = answers.unseen().find(model.columns(i).name());
    if (found == answers.unseen().end()) continue;
    Say(absl::StrCat("column ", Quote(found->first), ": ", Count(found->second, "cell"),
                     " held a category not seen in training",
                     files.UnseenExample(i).empty() ? "" : ", such as " + files.UnseenExample(i)));
  }
}

absl::Status Score(const Command& command, const Client& client, const v1::Model& model) {
  const bool charts = command.verb == Verb::kExplain && command.format == Format::kTable;
  RowFiles files(command.rows, model, command.files, Say);
  Input input(command, files);
  SentBatches sent;
  AnswerReader answers(
      ReportFor(command, model), [&](const Report& report) { return PrinterFor(command, report); },
      sent);
  std::string out;

  const auto source = [&](auto& request) -> absl::StatusOr<bool> {
    // The version that was described, even if a newer one has arrived since.
    request.set_model(absl::StrCat(model.id().name(), ":", model.id().version()));
    request.set_reproducible(command.reproducible);
    request.set_keep_going(command.files.keep_going);
    if constexpr (requires { request.sparse(); }) request.set_sparse(command.sparse);
    ASSIGN_OR_RETURN(const bool more, input.Next(*request.mutable_batch()));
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
  if (answers.rejected() > 0) {
    Say(absl::StrCat(answers.rejected(), " of ", answers.rows(), " rows were rejected"));
  }
  if (absl::IsInvalidArgument(status) && command.sample > 0 &&
      status.message().starts_with("row ")) {
    return At(status, "in the sample");
  }
  RETURN_IF_ERROR(status);
  answers.Finish(out);
  return Flush(out);
}

}  // namespace

void Say(const std::string& message) {
  std::fputs(
      absl::StrCat(isatty(STDERR_FILENO) ? "\x1b[K" : "", "understory: ", Printable(message), "\n")
          .c_str(),
      stderr);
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
