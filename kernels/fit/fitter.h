// Fits preprocessing to a stream of training rows. Each batch updates a ColumnTally for each
// column, and at the end a StateWriter turns the tallies into the contents of preprocessing.json.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/fit/counter.h"
#include "kernels/fit/tally.h"
#include "models/base/budget.h"
#include "understory/v1/training.pb.h"

namespace understory {

// For one thread at a time. After an error it must be discarded.
class Fitter {
 public:
  Fitter(std::unique_ptr<Counter> counter, Reservation memory)
      : counter_(std::move(counter)), memory_(std::move(memory)) {}

  // The first request carries the options. Keeps no reference to the request.
  absl::Status Add(const v1::FitRequest& request);
  absl::StatusOr<v1::FitResponse> Finish() &&;

 private:
  enum class Role : uint8_t { kInferred, kCategorical, kContinuous, kLabel };

  struct Fitted {
    Role role;
    ColumnTally tally;
  };

  absl::Status SetOptions(const v1::FitOptions& options);
  // Settles the columns, given the names that the first rows have.
  absl::Status ChooseColumns(const std::vector<std::string>& present);
  absl::StatusOr<v1::Batch> BatchOf(const v1::FitRequest& request);
  absl::Status AddBatch(const v1::Batch& batch, const v1::FitRequest& request);
  ColumnTally::Text TextOf(const Fitted& column) const;

  std::unique_ptr<Counter> counter_;
  Reservation memory_;
  bool started_ = false;
  v1::FitOptions options_;
  std::vector<Fitted> columns_;  // With the label last.
  int64_t rows_ = 0;
  int64_t training_rows_ = 0;
};

}  // namespace understory
