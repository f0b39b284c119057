// A Decoder turns features back into columns by undoing the steps that Fit makes, so that a person
// can read a training matrix. It is immutable, so it is safe to share between threads.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "google/protobuf/struct.pb.h"
#include "models/batch/rows.h"
#include "models/batch/schema.h"
#include "understory/v1/preprocessing.pb.h"

namespace understory {

class Decoder {
 public:
  // How to recover one column from the features.
  struct Inverse {
    Column column;
    uint32_t input = 0;            // The index in inputs() of the feature that holds it.
    std::optional<uint32_t> flag;  // The index in inputs() of its NAME_na feature.
    int first_code = 0;
    bool normalized = false;
    double mean = 0;
    double divisor = 1;
  };

  // `schema` is that of CompileFitted(state). Fails if no feature of some column can be inverted.
  static absl::StatusOr<Decoder> Create(const v1::Preprocessing& state, const Schema& schema,
                                        bool with_label);

  // Bind rows to this schema. It lists the features that are read, and then any label.
  const Schema& inputs() const { return inputs_; }
  std::span<const Inverse> inverses() const { return inverses_; }

  // An error names the feature, and counts `rows_before` into the row's number.
  absl::StatusOr<google::protobuf::Value> Decode(const Inverse& inverse, const Rows& rows,
                                                 int64_t row, int64_t rows_before) const;

 private:
  Decoder(Schema inputs, std::vector<Inverse> inverses)
      : inputs_(std::move(inputs)), inverses_(std::move(inverses)) {}

  Schema inputs_;
  std::vector<Inverse> inverses_;
};

}  // namespace understory
