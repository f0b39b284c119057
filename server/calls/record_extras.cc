#include "server/calls/record_extras.h"

#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/builder.h"
#include "models/batch/extras.h"
#include "models/batch/row_error.h"

namespace understory {

absl::Status AddExtras(const Values& labels, std::span<const double> weights, const std::string& by,
                       HeldQuery& query) {
  if (labels.empty() && weights.empty() && by.empty()) return absl::OkStatus();
  if (query.records == nullptr) {
    return Invalid("a batch carries its own labels, weights and groups");
  }
  const auto batch = std::make_shared<v1::Batch>();
  batch->set_rows(query.rows.count);
  if (!labels.empty() && labels.size() != query.rows.count) {
    return Invalid("there are ", Count(labels.size(), "label"), " for ",
                   Count(query.rows.count, "record"));
  }
  for (const google::protobuf::Value& label : labels) {
    RETURN_IF_ERROR(At(AppendUntyped(label, *batch->mutable_labels()->mutable_text()), "labels"));
  }
  for (int row = 0; !by.empty() && row < query.records->size(); ++row) {
    const auto& fields = query.records->Get(row).fields();
    const absl::Status added =
        fields.contains(by) ? AppendUntyped(fields.at(by), *batch->mutable_groups()->mutable_text())
                            : Invalid("the record lacks it");
    if (!added.ok()) return AtCell(added, query.first_row + row, by);
  }
  if (!weights.empty()) SetNumbers(*batch->mutable_weights(), weights);
  ASSIGN_OR_RETURN(query.rows.extras,
                   ViewExtras(*batch, query.model->scorer().outputs(), query.first_row));
  query.rows.extras.owner = batch;
  return absl::OkStatus();
}

absl::Status TalliedExtras::Check(HeldQuery& query) {
  const Scorer& scorer = query.model->scorer();
  RETURN_IF_ERROR(ResolveLabels(scorer.classes(), scorer.outputs(), query.first_row, query.rows));
  if (query.rows.count == 0) return absl::OkStatus();
  const bool labelled = query.rows.extras.targets.has_value();
  const bool grouped = query.rows.extras.groups.has_value();
  const char* differs = labelled != labelled_.value_or(labelled) ? "labels"
                        : grouped != grouped_.value_or(grouped)  ? "groups"
                                                                 : nullptr;
  labelled_ = labelled;
  grouped_ = grouped;
  if (differs == nullptr) return absl::OkStatus();
  return AtRow(Invalid("either all of a summary's rows have ", differs, ", or none"),
               query.first_row, ErrorKind::kMissing);
}

}  // namespace understory
