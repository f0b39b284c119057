// A request's rows after they were checked and matched to a model's columns.
#pragma once

#include <cstdint>
#include <forward_list>
#include <string>
#include <vector>

#include "models/batch/cells.h"

namespace understory {

// Where one of the model's columns is: sources[source], at `position` within its width.
struct Place {
  uint32_t source = 0;
  uint32_t position = 0;
};

// Every cell can be read without further checks, and each column's layout suits its kind: numbers
// for a numeric column, and text or codes where the vocabulary is text. The views point into the
// request, which must outlive this, or into `converted`.
struct Rows {
  Rows() = default;
  Rows(Rows&&) = default;
  Rows& operator=(Rows&&) = default;

  const Cells& cells(uint32_t column) const { return sources[places[column].source]; }

  int64_t count = 0;
  std::vector<Cells> sources;
  std::vector<Place> places;  // One for each of the model's columns.
  std::forward_list<std::string> converted;
};

}  // namespace understory
