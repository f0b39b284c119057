// Converts between columnar cells and records, which are JSON-like objects of one row each.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/struct.pb.h"
#include "models/batch/cells.h"
#include "understory/v1/batch.pb.h"

namespace understory {

using Records = google::protobuf::RepeatedPtrField<google::protobuf::Struct>;
using Values = google::protobuf::RepeatedPtrField<google::protobuf::Value>;

// NaN becomes null. What JSON cannot hold exactly, a wide integer or an infinity, becomes text.
google::protobuf::Value ValueOf(Number number);
google::protobuf::Value ValueOf(const Cells& cells, int64_t row, uint32_t position);

// The error for a record that has no value, not even null, for a column.
absl::Status AbsentFromRecord(std::string_view column);

// Appends the value as text, as a CSV file would hold it. Null becomes empty text.
absl::Status AppendUntyped(const google::protobuf::Value& value, v1::Text& text);

}  // namespace understory
