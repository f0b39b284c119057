// From a stream's replies back to one Answer for each row.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "client/cli/printer.h"
#include "models/batch/cells.h"
#include "understory/v1/inference.pb.h"

namespace understory::cli {

// The batches whose replies are still to come, so that a chart can show the cells beside their
// contributions. One thread adds while another reads.
class SentBatches {
 public:
  void Add(v1::Batch batch);

  // Rows are asked for in order; batches before this row's are dropped.
  std::string CellText(int64_t row, int column);

 private:
  std::mutex mutex_;
  std::deque<v1::Batch> batches_;
  int64_t first_row_ = 0;
  std::vector<Cells> views_;  // Of the first batch.
};

// Keeps references to its arguments.
class AnswerReader {
 public:
  AnswerReader(const v1::Model& model, const Printer& printer, SentBatches& sent)
      : model_(model), printer_(printer), sent_(sent) {}

  // Prints the reply's rows, once all their outputs have come.
  absl::Status Read(const v1::PredictResponse& reply, std::string& out);
  absl::Status Read(const v1::ExplainResponse& reply, std::string& out);

  int64_t rows() const { return rows_; }
  // By column name.
  const std::map<std::string, uint64_t>& unseen() const { return unseen_; }

 private:
  template <typename Reply>
  void CountUnseen(const Reply& reply);
  absl::Status PrintRows(const v1::Range& rows, const v1::ResultBatch& batch, bool explained,
                         std::span<const float> contributions, std::string& out);

  const v1::Model& model_;
  const Printer& printer_;
  SentBatches& sent_;
  int64_t rows_ = 0;
  std::vector<float> pieces_;  // Of a row that was cut by outputs.
  std::map<std::string, uint64_t> unseen_;
};

}  // namespace understory::cli
