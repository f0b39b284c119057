// Implements `understory replay`, which checks a decision log and scores its rows again.
#include <algorithm>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/chart.h"
#include "client/cli/printer.h"
#include "client/cli/replayed_rows.h"
#include "client/cli/run.h"
#include "client/cli/verbs.h"
#include "client/decisions/log_reader.h"
#include "client/decisions/logged_rows.h"
#include "google/protobuf/util/json_util.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

using Record = v1::DecisionRecord;

constexpr size_t kMostListedRows = 100;

std::string DecisionOf(const LoggedRow& row) {
  if (!row.error().empty()) return "rejected: " + row.error();
  return absl::StrCat(row.predicted_class(), row.predicted_class().empty() ? "" : ", ",
                      "prediction ", absl::StrJoin(row.prediction(), " "),
                      row.has_score() ? absl::StrFormat(", score %.0f", row.score()) : "");
}

std::string LoggedCell(const LoggedRow& row, int column) {
  return row.cells(column).has_string_value() ? row.cells(column).string_value() : "(missing)";
}

// `explained` is the row itself if its contributions were sent.
void DrawLoggedRow(const Record& record, const LoggedRow& row, const LoggedRow& explained,
                   const std::vector<std::string>& names, const v1::Model* model, v1::Unit unit,
                   const Terminal& terminal, std::string& out) {
  const size_t outputs = explained.baseline_size();
  if (outputs == 0 || std::cmp_not_equal(explained.contributions_size(), outputs * names.size())) {
    return;
  }
  const size_t output =
      std::ranges::max_element(explained.prediction()) - explained.prediction().begin();
  if (output >= outputs) return;
  const bool in_factors = unit == v1::UNIT_FACTOR;
  const auto on_axis = std::bind_front(OnAxis, unit);
  std::vector<Bar> changes;
  for (size_t i = 0; i < names.size(); ++i) {
    const int column = std::ranges::find(record.columns(), names[i]) - record.columns().begin();
    const std::string cell = column < row.cells_size() ? LoggedCell(row, column) : "";
    changes.push_back(
        {names[i], cell, 0, on_axis(explained.contributions(output * names.size() + i))});
  }
  if (model != nullptr) out += SignNote(*model, unit, output, terminal);
  DrawChart(Waterfall(on_axis(explained.baseline(output)), std::move(changes), kUsualTop,
                      in_factors ? "prediction" : NameOf(unit)),
            terminal, out, in_factors);
}

class Replayer {
 public:
  Replayer(const Command& command, const Client& client) : command_(command), client_(client) {}

  absl::Status Run() {
    ASSIGN_OR_RETURN(LogReader log, LogReader::Open(command_.rows));
    ASSIGN_OR_RETURN(const v1::ListModelsResponse listed, client_.ListModels());
    for (const v1::ModelStatus& status : listed.models()) {
      if (status.serving()) served_[status.model().sha256()] = status.model();
    }
    for (Record record;;) {
      ASSIGN_OR_RETURN(const bool more, log.Next(record));
      if (!more) break;
      if (!command_.request_id.empty() && record.request_id() != command_.request_id) continue;
      if (!command_.request_id.empty()) found_.push_back(log.line());
      RETURN_IF_ERROR(At(Replay(record), log.place()));
    }
    for (const std::string& remark : log.Remarks()) Say(remark);
    if (!command_.request_id.empty() && found_.empty()) {
      for (const std::string& fault : log.Faults()) Say(fault);
      return absl::NotFoundError("the log has no request " + Quote(command_.request_id));
    }
    return Report(log.Faults());
  }

 private:
  // Null if no bundle has the record's digest.
  absl::StatusOr<const v1::Model*> ModelFor(const Record& record) {
    const auto served = served_.find(record.model_sha256());
    if (served == served_.end()) return nullptr;
    if (!described_.contains(served->first)) {
      ASSIGN_OR_RETURN(const auto reply, client_.GetModel(absl::StrCat(served->second.name(), ":",
                                                                       served->second.version())));
      described_[served->first] = reply.model();
    }
    return &described_[served->first];
  }

  template <typename Request, typename Method>
  absl::StatusOr<std::vector<LoggedRow>> Score(Method method, Request request, const Record& record,
                                               const v1::Model& model) const {
    request.set_model(PinnedName(model));
    request.set_keep_going(true);
    *request.mutable_batch() = LoggedBatch(record, model);
    std::vector<LoggedRow> rows(record.rows_size());
    bool is_first = true;
    RETURN_IF_ERROR((client_.*method)(
        [&](Request& next) -> absl::StatusOr<bool> {
          next.Swap(&request);
          return std::exchange(is_first, false);
        },
        [&](const auto& reply) {
          return AddReplayed(model, reply.rows(), reply.batch(), reply.problems(), rows);
        }));
    return rows;
  }

  absl::Status Replay(const Record& record) {
    ASSIGN_OR_RETURN(const v1::Model* model, ModelFor(record));
    v1::ExplainRequest asked;
    const bool explains = std::ranges::any_of(
        record.rows(), [](const LoggedRow& row) { return !row.baseline().empty(); });
    if (explains && !google::protobuf::util::JsonStringToMessage(record.options(), &asked,
                                                                 {.ignore_unknown_fields = true})
                         .ok()) {
      return Invalid("its options cannot be read");
    }
    if (!command_.request_id.empty() && command_.format == Format::kTable) {
      RETURN_IF_ERROR(Show(record, asked, model));
    }
    if (record.rows().empty()) return absl::OkStatus();
    if (model == nullptr) {
      auto& [name, rows] = missing_[record.model_sha256()];
      name = absl::StrCat(record.model(), ":", record.version());
      rows += record.rows_size();
      return absl::OkStatus();
    }
    asked.clear_sequences();
    asked.clear_pairs();
    asked.clear_reason_table();
    ASSIGN_OR_RETURN(const std::vector<LoggedRow> now,
                     explains
                         ? Score(&Client::ExplainStream, asked, record, *model)
                         : Score(&Client::PredictStream, v1::PredictRequest(), record, *model));
    for (int i = 0; i < record.rows_size(); ++i, ++rows_) {
      const std::string difference = DifferenceIn(record.rows(i), now[i]);
      if (difference.empty() || ++differing_ > kMostListedRows) continue;
      differences_.push_back(absl::StrCat("request ", Quote(record.request_id()), ", row ",
                                          record.first_row() + i + 1, ": ", difference));
    }
    return absl::OkStatus();
  }

  absl::Status Show(const Record& record, const v1::ExplainRequest& asked,
                    const v1::Model* model) const {
    const Terminal terminal = Terminal::OfStandardOutput();
    std::string out;
    const std::string answered =
        record.model_sha256().empty() ? "" : absl::StrCat(record.model(), ":", record.version());
    for (const auto& [name, value] : {std::pair("time", &record.time()),
                                      {"method", &record.method()},
                                      {"token", &record.token_name()},
                                      {"subject", &record.certificate()},
                                      {"from", &record.peer()},
                                      {"asked for", &record.asked_for()},
                                      {"model", &answered},
                                      {"sha256", &record.model_sha256()},
                                      {"options", &record.options()},
                                      {"reply", &record.detail()}}) {
      if (!value->empty()) absl::StrAppendFormat(&out, "%-10s %s\n", name, Printable(*value));
    }
    std::vector<std::string> names(record.contributors().begin(), record.contributors().end());
    std::vector<LoggedRow> explained(record.rows().begin(), record.rows().end());
    const bool works_out =
        names.empty() && model != nullptr && !model->baseline().empty() && !explained.empty();
    if (works_out) {
      v1::ExplainRequest request;
      *request.mutable_options() = asked.options();
      request.mutable_options()->set_grouping("columns");
      request.mutable_options()->clear_sparse();
      ASSIGN_OR_RETURN(explained, Score(&Client::ExplainStream, request, record, *model));
      // A feature that is made from several columns has a contribution of its own.
      names.assign(model->groupings(0).names().begin(), model->groupings(0).names().end());
      for (int i = 0; model->groupings(0).names().empty() && i < model->columns_size(); ++i) {
        names.push_back(model->columns(i).name());
      }
    }
    for (int i = 0; i < record.rows_size(); ++i) {
      const LoggedRow& row = record.rows(i);
      out +=
          "\n" + terminal.Paint("1", terminal.Wrap(absl::StrCat("Row ", record.first_row() + i + 1,
                                                                ": ", Printable(DecisionOf(row))),
                                                   0));
      std::vector<std::string> cells;
      for (int column = 0; column < std::min(row.cells_size(), record.columns_size()); ++column) {
        cells.push_back(absl::StrCat(record.columns(column), "=", LoggedCell(row, column)));
      }
      out += terminal.Hang("  sent", Printable(absl::StrJoin(cells, ", ")), 8);
      for (const LoggedRow::Reason& reason : row.reasons()) {
        out +=
            terminal.Wrap(Printable(absl::StrCat("reason for ", row.outcome(), ": ", reason.name(),
                                                 " ", reason.code(), " ", reason.text())),
                          2);
      }
      DrawLoggedRow(record, row, explained[i], names, model, asked.options().unit(), terminal,
                    out += '\n');
    }
    if (works_out) {
      out += "\nThe contributions were not sent; they were worked out now, from the same bundle.\n";
    }
    return Print(out + "\n");
  }

  absl::Status Report(const std::vector<std::string>& faults) const {
    std::vector<std::string> digests;
    int64_t unchecked = 0;
    for (const auto& [digest, bundle] : missing_) {
      digests.push_back(digest);
      unchecked += bundle.second;
      Say(absl::StrCat("no bundle has the digest ", digest, ", which was ", bundle.first,
                       " and answered ", Count(bundle.second, "row")));
    }
    const auto list = [](const std::vector<std::string>& texts) {
      return absl::StrJoin(
          texts, ",", [](std::string* out, const std::string& text) { *out += JsonString(text); });
    };
    std::string out;
    if (command_.format == Format::kJsonl) {
      out =
          absl::StrCat(R"({"rows":)", rows_, R"(,"differing":)", differing_, R"(,"unchecked":)",
                       unchecked, R"(,"missing_bundles":[)", list(digests), R"(],"chain_faults":[)",
                       list(faults), R"(],"differences":[)", list(differences_), R"(],"records":[)",
                       absl::StrJoin(found_, ","), "]}\n");
    } else {
      for (const auto* lines : {&faults, &differences_}) {
        for (const std::string& line : *lines) out += Printable(line) + "\n";
      }
      absl::StrAppend(&out, "The chain is ", faults.empty() ? "whole" : "broken", ". ",
                      Count(rows_, "row"), " scored again, ", differing_, " differing",
                      unchecked > 0 ? absl::StrCat(", ", unchecked, " with no bundle") : "", ".\n");
    }
    RETURN_IF_ERROR(Print(out));
    if (!faults.empty()) return absl::DataLossError("the chain is broken: " + faults[0]);
    if (differing_ > 0) return absl::DataLossError("some answers differ");
    return missing_.empty() ? absl::OkStatus() : absl::NotFoundError("some bundles are missing");
  }

  const Command& command_;
  const Client& client_;
  // By digest.
  std::map<std::string, v1::ModelVersion> served_;
  std::map<std::string, v1::Model> described_;
  std::map<std::string, std::pair<std::string, int64_t>> missing_;  // Its name then, and its rows.

  int64_t rows_ = 0;
  size_t differing_ = 0;
  std::vector<std::string> differences_;
  std::vector<std::string> found_;  // The lines of the request that was asked for.
};

}  // namespace

absl::Status Replay(const Command& command, const Client& client) {
  return Replayer(command, client).Run();
}

}  // namespace understory::cli
