// A request's rows after they were checked and matched to a model's columns.
#pragma once

#include <algorithm>
#include <cstdint>
#include <forward_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "models/batch/cells.h"

namespace understory {

// Locates one of the model's columns: it is column `position` of Rows::sources[source].
struct Place {
  uint32_t source = 0;
  uint32_t position = 0;
};

// The data that a batch has about its rows besides their cells; see batch.proto.
struct Extras {
  std::optional<Cells> ids;
  std::optional<Cells> base_margins;  // Finite, one for each output.
  std::optional<Cells> weights;       // Finite and not negative.
  std::optional<Cells> labels;
  std::optional<Cells> groups;
  std::optional<Cells> targets;  // See ResolveLabels. Float64, one for each output.
  std::vector<uint32_t> sequence_starts;
  std::vector<uint32_t> subsequence_starts;
  int64_t longest_id = 0;             // In bytes.
  std::shared_ptr<const void> owner;  // Owns the views' buffers, if the request does not.
};

// Every cell can be read without further checks, and each column's layout suits its kind: numbers
// for a numeric column, and text or codes where the vocabulary is text. The views point into the
// request, which must outlive this, or into `converted`.
struct Rows {
  // The model's columns from `first_column` up to the next run's are adjacent in one source,
  // starting at `place`. A block that is matched by position is one run, however wide it is.
  struct Run {
    uint32_t first_column = 0;
    Place place;
  };

  // A row, and one of the model's columns.
  using Cell = std::pair<int64_t, uint32_t>;

  Rows() = default;
  Rows(Rows&&) = default;
  Rows& operator=(Rows&&) = default;

  Place place(uint32_t column) const {
    const auto found = moved.find(column);
    return found != moved.end() ? found->second : place_as_sent(column);
  }

  // Returns the column's place before any conversion, or its converted place for records.
  Place place_as_sent(uint32_t column) const {
    const Run& run = *--std::ranges::upper_bound(runs, column, {}, &Run::first_column);
    return {run.place.source, run.place.position + column - run.first_column};
  }

  int64_t count = 0;
  std::vector<Cells> sources;
  std::vector<Run> runs;
  std::map<uint32_t, Place> moved;  // Columns that were converted, and so left their runs.
  std::forward_list<std::string> converted;
  Extras extras;
  bool is_lent = false;  // Some of its cells, or its answers, lie on the GPU; see loan.h.

  // With BindOptions::keep_going, the cells that failed to convert and read as missing, and why.
  std::map<Cell, std::string> unreadable;
  // The original text of converted categories that a rule rejects as unseen, for error messages.
  std::map<Cell, std::string> unseen;
};

}  // namespace understory
