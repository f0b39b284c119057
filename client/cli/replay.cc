// Implements `understory replay`, which checks a decision log and scores its rows again.
#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/cli/chart.h"
#include "client/cli/printer.h"
#include "client/cli/run.h"
#include "client/cli/verbs.h"
#include "client/decisions/log_reader.h"
#include "client/decisions/logged_rows.h"
#include "google/protobuf/util/json_util.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

using LoggedRow = v1::DecisionRow;
using Record = v1::DecisionRecord;

// Two answers that are each within 1e-5 of the model's scale.
constexpr double kReplayTolerance = 2e-5;
constexpr size_t kMostListedRows = 100;

// What a model now gives for a record's rows, in the log's own form.
struct Replayed {
  template <typename Reply>
  absl::Status Add(const Reply& reply) {
    const v1::ResultBatch& batch = reply.batch();
    const int64_t first = reply.rows().first(), count = reply.rows().count();
    if (first + count > std::ssize(rows)) return absl::DataLossError("the reply has too many rows");
    for (const v1::RowProblem& problem : reply.problems()) {
      if (!problem.error().empty()) rows[problem.row()].set_error(problem.error());
    }
    for (int64_t i = 0; i < count; ++i) {
      LoggedRow& row = rows[first + i];
      const auto own = [&](auto values) {
        return values.subspan(i * (values.size() / count), values.size() / count);
      };
      const auto add = [](auto values, auto& field) { field.Add(values.begin(), values.end()); };
      add(own(View<double>(batch.margins())), *row.mutable_margin());
      add(own(View<double>(batch.predictions())), *row.mutable_prediction());
      add(own(View<float>(batch.contributions())), *row.mutable_contributions());
      const auto baselines = View<double>(batch.baselines());
      add(baselines.size() == View<double>(batch.margins()).size() ? own(baselines) : baselines,
          *row.mutable_baseline());
      for (const double score : own(View<double>(batch.scores()))) row.set_score(score);
      for (const uint32_t decided : own(View<uint32_t>(batch.classes()))) {
        if (std::cmp_less(decided, model.classes_size())) {
          row.set_predicted_class(model.classes(decided));
        }
      }
      if (i >= batch.reasons_size()) continue;
      row.set_outcome(batch.reasons(i).outcome());
      for (const v1::Reason& reason : batch.reasons(i).reasons()) {
        LoggedRow::Reason& kept = *row.add_reasons();
        kept.set_name(reason.name());
        kept.set_contribution(reason.contribution());
        kept.set_code(reason.code());
        kept.set_text(reason.text());
      }
    }
    return absl::OkStatus();
  }

  const v1::Model& model;
  std::vector<LoggedRow> rows;
};

// The first part of a row's answer that is not as it was, or nothing.
std::string DifferenceIn(const LoggedRow& then, const LoggedRow& now) {
  // A rejected row got no answer, and its cell may have been of a type that the log does not keep.
  if (!then.error().empty()) return "";
  if (!now.error().empty()) return "it is now rejected: " + now.error();
  const auto changed = [](const char* what, const auto& before, const auto& after) {
    return absl::StrCat("its ", what, " was ", before, ", and is now ", after);
  };
  if (then.predicted_class() != now.predicted_class()) {
    return changed("decision", Quote(then.predicted_class()), Quote(now.predicted_class()));
  }
  double scale = 1;
  for (const auto* values : {&now.margin(), &now.baseline(), &now.contributions()}) {
    for (const double value : *values) scale += std::isfinite(value) ? std::abs(value) : 0;
  }
  // The log has the largest number for an infinity, and zero for NaN.
  const auto is_close = [&](double before, double after) {
    if (std::isnan(after)) return before == 0;
    if (std::isinf(after)) return before * std::copysign(1, after) > 3e38;
    return std::abs(before - after) <= kReplayTolerance * (scale + std::abs(after));
  };
  for (const auto& [what, before, after] :
       {std::tuple("prediction", &then.prediction(), &now.prediction()),
        {"margin", &then.margin(), &now.margin()},
        {"baseline", &then.baseline(), &now.baseline()},
        {"contribution", &then.contributions(), &now.contributions()}}) {
    if (before->size() != after->size()) {
      return changed("count of values", before->size(), after->size());
    }
    const auto [one, other] = std::ranges::mismatch(*before, *after, is_close);
    if (one != before->end()) return changed(what, *one, *other);
  }
  if (!is_close(then.score(), now.score())) return changed("score", then.score(), now.score());
  if (then.outcome() != now.outcome() || then.reasons_size() != now.reasons_size()) {
    return "its reasons are others";
  }
  // Reasons of one size may come in either order.
  for (int rank = 0; rank < then.reasons_size(); ++rank) {
    const LoggedRow::Reason& was = then.reasons(rank);
    const auto same = std::ranges::find(now.reasons(), was.name(), &LoggedRow::Reason::name);
    if (same == now.reasons().end() || !is_close(was.contribution(), same->contribution()) ||
        !is_close(was.contribution(), now.reasons(rank).contribution()) ||
        was.code() != same->code() || was.text() != same->text()) {
      return absl::StrCat("its reason ", Quote(was.name()), " is not as it was");
    }
  }
  return "";
}

std::string DecisionOf(const LoggedRow& row) {
  if (!row.error().empty()) return "rejected: " + row.error();
  return absl::StrCat(row.predicted_class(), row.predicted_class().empty() ? "" : ", ",
                      "prediction ", absl::StrJoin(row.prediction(), " "),
                      row.has_score() ? absl::StrFormat(", score %.0f", row.score()) : "");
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
    const std::string cell = column >= row.cells_size() ? ""
                             : row.cells(column).has_string_value()
                                 ? row.cells(column).string_value()
                                 : "(missing)";
    changes.push_back(
        {names[i], cell, 0, on_axis(explained.contributions(output * names.size() + i))});
  }
  DrawChart(Waterfall(on_axis(explained.baseline(output)), std::move(changes), kUsualTop,
                      in_factors ? "prediction" : NameOf(unit)),
            terminal, out, in_factors);
  if (model != nullptr) out += SignNote(*model, unit, output, terminal);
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
    Replayed replayed{model, std::vector<LoggedRow>(record.rows_size())};
    bool is_first = true;
    RETURN_IF_ERROR((client_.*method)(
        [&](Request& next) -> absl::StatusOr<bool> {
          next.Swap(&request);
          return std::exchange(is_first, false);
        },
        [&](const auto& reply) { return replayed.Add(reply); }));
    return std::move(replayed.rows);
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
      for (const v1::ColumnInfo& column : model->columns()) names.push_back(column.name());
    }
    for (int i = 0; i < record.rows_size(); ++i) {
      const LoggedRow& row = record.rows(i);
      out +=
          "\n" + terminal.Paint("1", terminal.Wrap(absl::StrCat("Row ", record.first_row() + i + 1,
                                                                ": ", Printable(DecisionOf(row))),
                                                   0));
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
