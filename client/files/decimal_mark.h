// Works out whether a delimited file writes fractions with a point or with a comma.
//
// The first number that can be read in only one way, such as 1,5, settles it for the whole file. A
// number such as 1,234 is refused until then, since its mark could also group thousands.
#pragma once

#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "client/files/table_layout.h"

namespace understory {

// Sets layout.decimal if the start of the file shows it, so that an ambiguous number in an early
// row is not refused needlessly. The rest of the layout must be known.
absl::Status FindDecimal(std::string_view sample, TableLayout& layout);

// Sets layout.decimal if a number in this row shows it. Otherwise fails on an ambiguous number.
absl::Status LearnDecimal(std::span<const std::string_view> cells, TableLayout& layout);

}  // namespace understory
