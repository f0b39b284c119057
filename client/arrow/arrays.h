// Converts between Arrow's arrays and the columns of client/columns/columns.h.
//
// Parquet's library reports errors as exceptions, so this folder does the same with Arrow's,
// through OrThrow. CatchAsStatus turns them into statuses before they leave the shared library.
#pragma once

#include <memory>
#include <stdexcept>

#include "arrow/api.h"
#include "client/columns/arrow_library.h"
#include "models/base/status.h"
#include "models/base/text.h"

namespace understory {

using Array = std::shared_ptr<arrow::Array>;

inline void OrThrow(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename T>
T OrThrow(arrow::Result<T> result) {
  OrThrow(result.status());
  return std::move(result).ValueUnsafe();
}

template <typename Work>
auto CatchAsStatus(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception& error) {
    return Invalid(Printable(error.what()));
  }
}

// Throws if the type is one that no model takes, such as a list.
PlainColumn ToPlain(Array array);

// The array points into the column.
Array FromPlain(const PlainColumn& column);

std::shared_ptr<const KeptColumn> ToKept(Array array);
Array FromKept(const KeptColumn& column);

absl::StatusOr<std::unique_ptr<ColumnarInput>> OpenInput(const std::string& path);
std::unique_ptr<ParquetOutput> CreateOutput(ParquetOutput::Options options);

}  // namespace understory
