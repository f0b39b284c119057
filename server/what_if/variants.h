// Copies of a query's rows with some cells changed, to be scored as any rows are.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/what_if/varied_column.h"

namespace understory::what_if {

// Keeps references to the schema and the rows.
class Variants {
 public:
  Variants(const Schema& schema, const Rows& rows);

  int64_t count() const { return count_; }

  // Adds `copies` of a row.
  void Repeat(int64_t row, int64_t copies);
  // `value` is NaN for missing.
  void Set(int64_t variant, const VariedColumn& column, double value);

  // No observer sees its rows, and one that the model rejects does not fail the others.
  Query ToQuery() &&;

 private:
  // A column that came as text stays so, since an unseen category's spelling can matter.
  struct Buffer {
    int32_t AddText(std::string_view text);

    bool is_text = false;
    std::vector<double> numbers;
    std::vector<int32_t> indices;
    std::vector<uint32_t> offsets{0};
    std::string texts;
  };

  const Schema& schema_;
  const Rows& rows_;
  std::vector<Buffer> buffers_;
  int64_t count_ = 0;
};

}  // namespace understory::what_if
