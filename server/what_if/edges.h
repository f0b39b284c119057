// Finds a column's *edges*: the exact values at which a row could change leaves, through any
// preprocessing. If a tree tests log(x) < 0, for example, x has an edge at 1.
//
// It bisects. A range in which no test is open (see VariedRow) has no edge. Any other range is cut
// in two: where one of its open tests changes, if its ends differ on that test, and otherwise in
// the middle. A step that rises and falls without end, such as a sine, makes it give up.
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
