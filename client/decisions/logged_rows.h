// Makes a batch of the rows in a decision log's records.
#pragma once

#include <span>
#include <string>

#include "understory/v1/decisions.pb.h"
#include "understory/v1/models.pb.h"

namespace understory {

// Whether its rows were decided, and not only tried, as they are for recourse.
bool HoldsDecisions(const v1::DecisionRecord& record);

// Appends the record's cells of that name, as text. It must have them.
void AppendLoggedCells(const v1::DecisionRecord& record, const std::string& name, v1::Text& text);

// The rows as the call sent them, for the model that answered.
v1::Batch LoggedBatch(const v1::DecisionRecord& record, const v1::Model& model);

}  // namespace understory
