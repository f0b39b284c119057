// Writes the fitted state from tallies, as fastai's FillMissing, Categorify and Normalize do.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/fit/counter.h"
#include "kernels/fit/tally.h"
#include "understory/v1/training.pb.h"

namespace understory {

// Keeps references to its arguments. The caller adds the column's name to errors.
class StateWriter {
 public:
  StateWriter(const v1::FitOptions& options, Counter& counter, v1::FitResponse& response)
      : options_(options), counter_(counter), response_(response) {}

  absl::Status AddCategorical(const std::string& name, const Tally& tally);
  absl::Status AddContinuous(const std::string& name, const Tally& tally);
  absl::Status SetLabel(const Tally& tally);

  // Puts the features in order: categories, flags, and then continuous values.
  absl::Status Finish() &&;

 private:
  using Feature = v1::Preprocessing::Feature;

  v1::Preprocessing& state() { return *response_.mutable_preprocessing(); }
  const v1::Vocabulary* OrderOf(const std::string& name) const;
  absl::StatusOr<double> FillOf(const std::string& name, const Tally& tally);
  void Note(const std::string& name, std::string_view remark);

  const v1::FitOptions& options_;
  Counter& counter_;
  v1::FitResponse& response_;
  std::vector<Feature> categories_;
  std::vector<Feature> flags_;
  std::vector<Feature> continuous_;
};

}  // namespace understory
