// Puts a model's present answers in the form of the decision log, and compares them with the log's.
#pragma once

#include <span>
#include <string>

#include "absl/status/status.h"
#include "understory/v1/decisions.pb.h"
#include "understory/v1/models.pb.h"

namespace understory::cli {

using LoggedRow = v1::DecisionRow;

// Fills in the rows that one reply answers, given its parts.
absl::Status AddReplayed(const v1::Model& model, const v1::Range& range,
                         const v1::ResultBatch& batch,
                         const google::protobuf::RepeatedPtrField<v1::RowProblem>& problems,
                         std::span<LoggedRow> rows);

// Describes the first part of a row's answer that is not as it was. Empty if there is none.
std::string DifferenceIn(const LoggedRow& then, const LoggedRow& now);

}  // namespace understory::cli
