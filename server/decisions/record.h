// Writes the decision log's records as JSON; decisions.proto defines their keys. A record is
// returned without its last few keys and its closing brace, which ChainWriter adds. Every key is
// always written, so that tools which infer a schema from a sample of lines find them all.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/model/served_model.h"

namespace understory {

// The keys that every record starts with. An empty field is written as null.
struct RecordHeading {
  std::string_view kind;
  std::string_view request_id;
  std::string_view token_name;
  std::string_view certificate;
  std::string_view peer;
  std::string_view method;
  std::string_view asked_for;
  const v1::ModelVersion* model = nullptr;
  std::string_view options;
  std::string_view detail;
};

// A record that has no rows.
std::string RecordOfEvent(const RecordHeading& heading);

// The rows and their answers, in records of about a megabyte.
std::vector<std::string> RecordsOfRows(const RecordHeading& heading, const Scorer& scorer,
                                       const ScoredRows& scored);

// The most that one of the query's rows takes in those records or, if they are all recorded
// `together`, the most on average.
int64_t RecordBytesPerRow(const ServedModel& model, const Query& query, bool together);

}  // namespace understory
