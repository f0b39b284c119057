// Reads a decision log's records, and checks its chains as it goes. See docs/tasks/decisions.md.
#pragma once

#include <cstdint>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "understory/v1/decisions.pb.h"

namespace understory {

// Whether the path is one of a log's files, or a folder that holds any.
bool IsDecisionLog(const std::string& path);

class LogReader {
 public:
  // Each path is a file or a folder. In a folder, every chain must be there from its start.
  static absl::StatusOr<LogReader> Open(const std::vector<std::string>& paths);

  // Returns false after the last. It goes chain by chain, and passes over lines that are damaged.
  absl::StatusOr<bool> Next(v1::DecisionRecord& record);
  const std::string& line() const { return line_; }
  std::string place() const;

  // These are complete once all has been read. A fault is an edit or a gap; a remark does no harm.
  std::vector<std::string> Faults() const;
  std::vector<std::string> Remarks() const;

 private:
  struct Chain {
    uint64_t sequence = 0;
    std::string digest;  // Empty after a damaged line.
    std::string last_kind;
    // Of its first record that was read, if that is not its very first.
    std::string missing_before;
    std::string first_place;
  };

  absl::StatusOr<bool> NextLine();
  bool Check(const v1::DecisionRecord& record);
  bool IsTorn() const;
  void AddFault(const std::string& what);

  std::vector<std::string> files_;
  bool is_whole_ = true;
  size_t opened_ = 0;
  std::ifstream file_;
  int64_t line_number_ = 0;
  std::string line_;
  std::map<std::string, Chain> chains_;
  Chain* last_chain_ = nullptr;  // That of the last record in this file.
  // By the last digest of each file that a retention removed: when, and where that is recorded.
  std::map<std::string, std::string> removed_;
  std::vector<std::string> faults_;
  int64_t fault_count_ = 0;
  std::vector<std::string> remarks_;
};

}  // namespace understory
