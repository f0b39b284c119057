// A reply's table of reasons, checked once so that it can be read by row.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/columns/columns.h"
#include "models/batch/cells.h"
#include "understory/v1/explanation.pb.h"

namespace understory::cli {

// The table must outlive it.
class ReasonsView {
 public:
  struct Reason {
    const v1::ReasonTable::Heading* heading = nullptr;
    double contribution = 0;
    int32_t index = 0;  // The heading's, in the table.
    uint32_t first_cell = 0;
  };

  static absl::StatusOr<ReasonsView> Create(const v1::ReasonTable& table, int64_t rows);

  const v1::ReasonTable& table() const { return *table_; }
  std::string_view Outcome(int64_t row) const;
  // The strongest first.
  std::span<const Reason> Of(int64_t row) const {
    return {reasons_.data() + starts_[row], reasons_.data() + starts_[row + 1]};
  }
  std::vector<std::string_view> Withheld(int64_t row) const;

  // The cell in one of the columns that the reason's heading lists.
  TextCell Cell(const Reason& reason, int column) const;
  // Appends all of its cells, as in "47" or "debt=900, income=3000".
  void AppendCells(const Reason& reason, std::string& out) const;

 private:
  explicit ReasonsView(const v1::ReasonTable& table) : table_(&table) {}

  const v1::ReasonTable* table_;
  Cells outcomes_;
  Cells texts_;
  std::vector<Reason> reasons_;
  std::vector<uint32_t> starts_ = {0};
};

}  // namespace understory::cli
