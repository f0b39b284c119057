// What a label in labels.json stands for: a version, or several by weight, and perhaps a shadow.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "understory/v1/bundle.pb.h"

namespace understory {

struct Label {
  bool operator==(const Label&) const = default;

  // The same key gets the same version, on every replica. If weight moves from one version to the
  // next, no other key moves.
  uint32_t VersionFor(std::string_view model, std::string_view key) const;
  // Such as "version 3 (90%) and version 4 (10%), with version 5 as a shadow".
  std::string ToString() const;

  std::map<uint32_t, double> shares;  // By version. They are above zero, and add up to 1.
  std::optional<uint32_t> shadow;
  double shadow_share = 0;
};

using Labels = std::map<std::string, Label, std::less<>>;

absl::StatusOr<Labels> LabelsFrom(const v1::Labels& message);

}  // namespace understory
