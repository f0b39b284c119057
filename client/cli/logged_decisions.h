// The rows that one model has decided, gathered from a decision log into batches for `compare`.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "client/cli/command.h"
#include "client/columns/columns.h"
#include "client/decisions/log_reader.h"
#include "understory/v1/models.pb.h"

namespace understory::cli {

class LoggedDecisions {
 public:
  static inline const std::vector<std::string> kKept = {"request_id", "id"};

  // `both` has the columns of both versions, and must outlive this.
  LoggedDecisions(LogReader log, const Command& command, const v1::Model& both);

  // Fills an empty batch, or returns false at the end. Fails there if the log's chain is broken.
  absl::StatusOr<bool> Next(v1::Batch& batch);
  // The columns kKept of the latest batch.
  const Kept& kept() const { return kept_; }

 private:
  // Why the record's rows cannot be used, or nothing.
  std::string FlawIn(const v1::DecisionRecord& record) const;
  void Append(const v1::DecisionRecord& record, v1::Batch& batch) const;

  LogReader log_;
  const std::string by_;
  const std::string name_;
  const v1::Model& both_;
  std::set<std::string> models_;
  std::map<std::string, int64_t> passed_over_;  // Rows, by their flaw.
  int64_t rows_ = 0;
  Kept kept_;
};

}  // namespace understory::cli
