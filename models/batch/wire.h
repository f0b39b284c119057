// Turns the messages of batch.proto into checked views, and converts vocabularies and rules. Every
// length, offset and index is checked here, so that later code need not check them.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "models/batch/cells.h"
#include "models/batch/schema.h"
#include "understory/v1/batch.pb.h"

namespace understory {

inline constexpr uint32_t kMaxBatchRows = 1 << 24;
inline constexpr uint32_t kMaxTextBytes = 1 << 16;

// The views point into the message. `first_row` numbers the rows in errors.
absl::StatusOr<Cells> ViewNumbers(const v1::Numbers& numbers, int64_t count);
absl::StatusOr<Cells> ViewText(const v1::Text& text, int64_t rows, int64_t first_row);
absl::StatusOr<Cells> ViewColumn(const v1::Column& column, int64_t rows, int64_t first_row);
absl::StatusOr<Cells> ViewBlock(const v1::Block& block, int64_t rows, int64_t first_row,
                                bool absent_is_zero);

absl::Status CheckTextSize(size_t bytes);

// Returns the cell as it was sent, for showing to a person, or empty text if it is missing.
std::string CellText(const Cells& cells, int64_t row, uint32_t position);

absl::StatusOr<Vocabulary> FromMessage(const v1::Vocabulary& message);
v1::Vocabulary ToMessage(const Vocabulary& vocabulary);

// Returns the column's rules, overridden by whatever the message sets.
absl::StatusOr<Rules> FromMessage(const v1::ColumnRules& message, const Column& column);
v1::ColumnRules ToMessage(const Rules& rules);

}  // namespace understory
