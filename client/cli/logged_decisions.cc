#include "client/cli/logged_decisions.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_join.h"
#include "client/cli/run.h"
#include "client/cli/verbs.h"
#include "client/decisions/logged_rows.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory::cli {
namespace {

constexpr int64_t kLoggedRowsAtOnce = 4096;
constexpr size_t kLoggedBytesAtOnce = 2 << 20;

}  // namespace

LoggedDecisions::LoggedDecisions(LogReader log, const Command& command, const v1::Model& both)
    : log_(std::move(log)),
      by_(command.by),
      name_(RecordedId(command, both.id()).name()),
      both_(both) {}

absl::StatusOr<bool> LoggedDecisions::Next(v1::Batch& batch) {
  std::array<TextCells, 2> names;
  for (v1::DecisionRecord record;
       batch.rows() < kLoggedRowsAtOnce && batch.ByteSizeLong() < kLoggedBytesAtOnce;) {
    ASSIGN_OR_RETURN(const bool more, log_.Next(record));
    if (!more) break;
    if (!HoldsDecisions(record)) continue;
    models_.insert(record.model());
    if (name_ != "local" && record.model() != name_) continue;
    auto& rows = *record.mutable_rows();
    rows.erase(std::remove_if(rows.begin(), rows.end(),
                              [](const auto& row) { return !row.error().empty(); }),
               rows.end());
    if (const std::string flaw = FlawIn(record); !flaw.empty()) {
      passed_over_[flaw] += rows.size();
      continue;
    }
    Append(record, batch);
    for (const v1::DecisionRow& row : record.rows()) {
      names[0].Add({TextCell::kText, record.request_id()});
      names[1].Add({row.id().empty() ? TextCell::kMissing : TextCell::kText, row.id()});
    }
  }
  kept_ = {std::make_shared<KeptText>(names[0]), std::make_shared<KeptText>(names[1])};
  rows_ += batch.rows();
  if (rows_ == 0 && !passed_over_.empty()) {
    return Invalid("no row of the log can be compared, since ", passed_over_.begin()->first);
  }
  if (name_ == "local" ? models_.size() > 1 : rows_ == 0) {
    return Invalid(
        "the log has decisions of ",
        models_.empty() ? "no model" : Printable(absl::StrJoin(models_, ", ")),
        "; give the first version as its folder NAME/VERSION, whose name chooses the rows");
  }
  if (batch.rows() > 0) return true;
  for (const auto& [flaw, rows] : passed_over_) {
    Say(absl::StrCat("left out ", Count(rows, "row"), ", since ", flaw));
  }
  const std::vector<std::string> faults = log_.Faults();
  if (faults.empty()) return false;
  return absl::DataLossError("the log's chain is broken, so its rows cannot be trusted: " +
                             faults[0]);
}

std::string LoggedDecisions::FlawIn(const v1::DecisionRecord& record) const {
  if (!record.rows().empty() && !record.rows(0).base_margin().empty()) {
    return "their base margins belong to one version";
  }
  const std::set<std::string_view> recorded(record.columns().begin(), record.columns().end());
  std::string lacked = recorded.contains(by_) ? "" : by_;
  for (const v1::ColumnInfo& column : both_.columns()) {
    if (lacked.empty() && !recorded.contains(column.name())) lacked = column.name();
  }
  if (lacked.empty()) return "";
  return absl::StrCat("version ", record.version(), " did not read the column ", Quote(lacked));
}

void LoggedDecisions::Append(const v1::DecisionRecord& record, v1::Batch& batch) const {
  for (int i = 0; i < both_.columns_size(); ++i) {
    if (i == batch.columns_size()) batch.add_columns()->set_name(both_.columns(i).name());
    AppendLoggedCells(record, both_.columns(i).name(), *batch.mutable_columns(i)->mutable_text());
  }
  if (!by_.empty()) AppendLoggedCells(record, by_, *batch.mutable_groups()->mutable_text());
  batch.set_rows(batch.rows() + record.rows_size());
}

}  // namespace understory::cli
