// Finds the exact values of a column at which a row could change leaves, through any preprocessing.
//
// A range in which no test is open has no such value. Any other range is cut in two, where one of
// its open tests changes if its ends differ on that, and otherwise in the middle. Steps that go up
// and down without end, such as a sine, use up the effort that is allowed.
#pragma once

#include <optional>
#include <vector>

#include "server/what_if/varied_row.h"

namespace understory::what_if {

// Returns, in rising order, each value in `range` at which one of the tests has another outcome
// than at the float64 below it; or nothing, if that is too much work. The tests must depend on no
// other range than the column's, which is left set to anything.
std::optional<std::vector<double>> FindEdges(VariedRow& row, size_t column, Interval range,
                                             const std::vector<VariedRow::Test>& tests);

}  // namespace understory::what_if
