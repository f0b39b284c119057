// Checks a stream's replies, joins each to the rows that it answers, and passes them to a Writer.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/cli/writer.h"
#include "models/base/mutex.h"
#include "models/batch/cells.h"

namespace understory::cli {

// What the output needs of the requests whose replies are still to come. One thread adds while
// another finds.
class SentRows {
 public:
  struct Request {
    std::string CellText(int64_t row, int column) const;

    int64_t first = 0;
    int64_t count = 0;
    Kept kept;
    v1::Batch batch;  // Only for a chart, which shows cells beside their contributions.
    std::vector<Cells> views;
  };

  void Add(int64_t count, Kept kept, v1::Batch batch);

  // Returns the request that holds these rows, or null. Earlier ones are dropped.
  const Request* Find(const v1::Range& rows);

 private:
  Mutex mutex_;
  std::deque<Request> requests_ ABSL_GUARDED_BY(mutex_);
  int64_t rows_ ABSL_GUARDED_BY(mutex_) = 0;
};

class AnswerReader {
 public:
  using MakeWriter = std::function<absl::StatusOr<std::unique_ptr<Writer>>(const Report&)>;

  struct Tally {
    int64_t rows = 0;
    int64_t flagged = 0;
    int64_t rejected = 0;
    std::map<std::string, uint64_t> unseen;  // Cells of a category that training never saw.
  };

  // The report is completed from the first reply. Keeps a reference to `sent`.
  AnswerReader(Report report, MakeWriter make_writer, SentRows& sent)
      : report_(std::move(report)), make_writer_(std::move(make_writer)), sent_(sent) {}

  // Writes the reply's rows, once all their outputs have come.
  absl::Status Read(const v1::PredictResponse& reply);
  absl::Status Read(const v1::ExplainResponse& reply);
  // Ends the output, given how many rows were sent.
  absl::Status Finish(int64_t rows);

  const Report& report() const { return report_; }
  const Tally& tally() const { return tally_; }

 private:
  absl::Status Begin(const v1::ExplainOptions& options, std::span<const uint32_t> sparse_columns);
  template <typename Reply>
  void Note(const Reply& reply);
  bool Fits(const Answers& answers) const;
  absl::Status WriteRows(const v1::Range& rows, const v1::ResultBatch& batch);

  Report report_;
  const MakeWriter make_writer_;
  std::unique_ptr<Writer> writer_;
  SentRows& sent_;
  Tally tally_;
  v1::ResultBatch pieces_;                // A row whose outputs span several replies.
  std::vector<v1::RowProblem> problems_;  // The problems of the rows not yet written.
};

}  // namespace understory::cli
