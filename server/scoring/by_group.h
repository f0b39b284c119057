// Keeps a tally for all of a stream's rows, and one for each of its groups; see Batch.groups.
#pragma once

#include <map>
#include <string>

#include "models/base/budget.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/batch/wire.h"
#include "server/scoring/quality.h"

namespace understory {

// For one thread at a time. A Tally has `versions` QualityTallies.
template <typename Tally, int versions>
class ByGroup {
 public:
  static constexpr size_t kMostGroups = 200;
  static constexpr size_t kLongestName = 200;

  // The groups' sums, and the points for AUC and calibration, are counted against `memory`.
  explicit ByGroup(std::shared_ptr<Budget> memory) : sums_(memory), points_(std::move(memory)) {}

  // Calls add(tally, row, keeps_points) for each row and each tally that it belongs to.
  template <typename Add>
  absl::Status AddRows(const ScoredRows& scored, const Add& add) {
    const Extras& extras = scored.query.rows.extras;
    const int64_t points = extras.targets ? scored.count() * scored.shape.outputs * versions : 0;
    const int64_t bytes = points * QualityTally::kPointBytes * (extras.groups ? 2 : 1);
    const int64_t tally_bytes =
        kCellBytes * scored.shape.outputs * scored.shape.contributors * versions;
    keeps_points_ = keeps_points_ && points_.Resize(points_.bytes() + bytes).ok();
    for (int64_t row = 0; row < scored.count(); ++row) {
      add(all, row, keeps_points_);
      if (!extras.groups) continue;
      const std::string name = Printable(CellText(*extras.groups, scored.first + row, 0));
      if (name.size() > kLongestName) {
        return Invalid("the group ", Quote(name), " has too long a name");
      }
      if (!groups.contains(name)) RETURN_IF_ERROR(sums_.Resize(sums_.bytes() + tally_bytes));
      add(groups[name], row, keeps_points_);
      if (groups.size() > kMostGroups) {
        return Invalid("the rows have more than ", kMostGroups,
                       " groups; put such a column's values into bands first");
      }
    }
    return absl::OkStatus();
  }

  Tally all;
  std::map<std::string, Tally> groups;

 private:
  static constexpr int64_t kCellBytes = 100;  // With its part of the reply.

  Reservation sums_;
  Reservation points_;
  bool keeps_points_ = true;
};

}  // namespace understory
