#include "server/repository/label.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "models/base/random.h"
#include "models/base/status.h"
#include "models/base/text.h"
#include "models/preprocessing/city_hash.h"

namespace understory {
namespace {

constexpr double kUsualShadowShare = 0.1;

absl::Status AddRollout(const v1::Labels::Rollout& rollout, Label& label) {
  if (rollout.weights().empty() == label.shares.empty()) {
    return Invalid(label.shares.empty()
                       ? "it needs either weights, or a version in \"labels\""
                       : "it has weights and also a version in \"labels\"; remove one of them");
  }
  double total = 0;
  for (const auto& [version, weight] :
       std::map<uint32_t, double>(rollout.weights().begin(), rollout.weights().end())) {
    if (!(weight >= 0)) return Invalid("a weight must be zero or more");
    total += weight;
  }
  if (!rollout.weights().empty() && !(total > 0 && std::isfinite(total))) {
    return Invalid("its weights must add up to a finite number above zero");
  }
  for (const auto& [version, weight] : rollout.weights()) {
    if (weight > 0) label.shares[version] = weight / total;
  }
  if (!rollout.has_shadow()) {
    return rollout.has_shadow_share() ? Invalid("shadow_share needs a shadow") : absl::OkStatus();
  }
  label.shadow = rollout.shadow();
  label.shadow_share = rollout.has_shadow_share() ? rollout.shadow_share() : kUsualShadowShare;
  if (label.shadow_share >= 0 && label.shadow_share <= 1) return absl::OkStatus();
  return Invalid("shadow_share must be from 0 to 1");
}

}  // namespace

uint32_t Label::VersionFor(std::string_view model, std::string_view key) const {
  if (shares.size() == 1) return shares.begin()->first;
  // With the model's name in it, one caller is not the first to meet every model's new version.
  double place =
      0x1p-64 * RandomAt(CityHash(model.data(), model.size()), CityHash(key.data(), key.size()));
  for (const auto& [version, share] : shares) {
    place -= share;
    if (place < 0) return version;
  }
  return shares.rbegin()->first;
}

std::string Label::ToString() const {
  std::string text;
  for (const auto& [version, share] : shares) {
    absl::StrAppend(&text, text.empty() ? "" : " and ", "version ", version);
    if (shares.size() > 1) absl::StrAppendFormat(&text, " (%.4g%%)", 100 * share);
  }
  if (!shadow) return text;
  return absl::StrFormat("%s, with version %d as a shadow of %.4g%%", text, *shadow,
                         100 * shadow_share);
}

absl::StatusOr<Labels> LabelsFrom(const v1::Labels& message) {
  Labels labels;
  for (const auto& [name, version] : message.labels()) labels[name].shares[version] = 1;
  for (const auto& [name, rollout] : message.rollouts()) {
    RETURN_IF_ERROR(At(AddRollout(rollout, labels[name]), "the rollout of ", Quote(name)));
  }
  for (const auto& [name, label] : labels) {
    if (name.empty() || !absl::ascii_isalpha(name[0])) {
      return Invalid("label ", Quote(name), " must start with a letter");
    }
  }
  return labels;
}

}  // namespace understory
